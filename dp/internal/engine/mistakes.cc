#include "tutti/dp/internal/engine/mistakes.h"

#include <ATen/core/Reduction.h>
#include <torch/csrc/autograd/generated/Functions.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <stdexcept>

#include "tutti/dp/internal/batch_norm/stock_layers.h"
#include "tutti/dp/internal/joining/launch_environment.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

template <class... Losses>
bool is_mean_of(const torch::autograd::Node* node) {
  return ((dynamic_cast<const Losses*>(node) &&
           static_cast<const Losses*>(node)->reduction == at::Reduction::Mean) ||
          ...);
}

// Not mean() itself, which may be over another axis than the rows'.
bool is_stock_mean(const torch::autograd::Node* node) {
  namespace nodes = torch::autograd::generated;
  return is_mean_of<nodes::NllLossBackward0, nodes::NllLoss2DBackward0, nodes::MseLossBackward0,
                    nodes::BinaryCrossEntropyBackward0,
                    nodes::BinaryCrossEntropyWithLogitsBackward0, nodes::SmoothL1LossBackward0,
                    nodes::HuberLossBackward0>(node);
}

bool has_rows(const at::Tensor& tensor, int64_t rows) {
  return tensor.dim() > 0 && tensor.size(0) == rows;
}

}  // namespace

void check_holds_no_mean(const Loss& loss) {
  const bool is_one = !loss.count.tensor().defined() && loss.count.number() <= 1;
  if (is_one || !loss.sum.defined() || !is_stock_mean(loss.sum.grad_fn().get())) return;
  throw std::logic_error(
      "The count of the loss is wrong: dp::Loss::sum holds a mean, which would be divided by the "
      "count again. Return dp::from_mean(mean, count), or give the loss function "
      "reduction(torch::kSum)");
}

void check_captured_leaves(const std::vector<Shard>& shards,
                           const std::vector<std::vector<OutsideGradient>>& outside) {
  struct Use {
    at::Tensor leaf;
    std::set<size_t> replicas;
    // A tensor for a shard's own rows gets its whole gradient there.
    bool has_rows = false;
  };
  std::map<const void*, Use> uses;
  for (size_t i = 0; i < shards.size(); ++i) {
    for (const auto& each : outside[i]) {
      const at::Tensor leaf = each.is_captured ? leaf_of(*each.to.edge.function) : at::Tensor();
      if (!leaf.defined()) continue;
      Use& use = uses[leaf.unsafeGetTensorImpl()];
      use.leaf = leaf;
      use.replicas.insert(shards[i].replica);
      for (const Span& span : shards[i].spans) use.has_rows |= has_rows(leaf, span.rows);
    }
  }
  std::map<size_t, std::vector<at::Tensor>> own;
  for (const auto& [key, use] : uses) {
    if (use.replicas.size() == 1 && !use.has_rows) own[*use.replicas.begin()].push_back(use.leaf);
  }
  if (own.size() < 2) return;
  // Members from one factory start alike, and the experts of a captured network do not.
  const auto has_twin = [&](const at::Tensor& leaf) {
    return std::ranges::any_of(own.rbegin()->second, [&](const at::Tensor& other) {
      return leaf.dtype() == other.dtype() && leaf.cpu().equal(other.cpu());
    });
  };
  if (!std::ranges::all_of(own.begin()->second, has_twin)) return;
  throw std::logic_error(
      "several replicas each use a tensor of their own that needs a gradient, and each would "
      "get only its shard's. If it is a member of the model, pass it to register_parameter. "
      "Otherwise pass it as an argument");
}

void check_leaf_behind_rows(const Argument& argument, const at::Tensor& leaf) {
  const int64_t rows = argument.tensor.size(argument.axis.value_or(0));
  if (rows == 0 || has_rows(leaf, rows) || leaf.sizes() == argument.tensor.sizes()) return;
  throw std::logic_error(c10::str(
      argument.path, " was computed from a tensor of shape ", leaf.sizes(),
      ", whose gradient would cover only this rank's rows. If all ranks train that tensor, pass "
      "it with dp::shared and use it inside the function. If it is this rank's own, pass "
      "rows.detach().requires_grad_(), and call rows.backward() with that gradient"));
}

bool lacks_group(const Options& options) {
  if (is_alone_on_purpose(options.group)) return false;
  int ranks = 1;
  // A malformed variable is for ProcessGroup to report.
  base_internal::attempt([&] { ranks = read_launch_environment(std::getenv).size; });
  return ranks > options.group.size();
}

void check_may_train_alone(const Options& options) {
  if (options.group.size() > 1) {
    throw std::logic_error(
        "a backward pass through forward() or apply() covers only this rank's rows, so the ranks "
        "would drift apart. Set Options::same_batch_on_all_ranks, or train with "
        "DataParallel::backward. For the gradient of an input alone, use torch::autograd::grad");
  }
  if (!lacks_group(options)) return;
  throw std::logic_error(
      "this process is one of several ranks, but its DataParallel was not given the group, so each "
      "rank would train a model of its own. Pass {.group = dp::ProcessGroup::from_environment()}, "
      "or {.group = dp::ProcessGroup::alone()} if you mean that");
}

void check_may_normalise_alone(const Options& options, const Inventory& master) {
  if (options.group.size() == 1 || options.batch_norm != BatchNorm::kWholeBatch) return;
  const auto trains = [](const StockLayer& layer) { return layer.module->is_training(); };
  if (std::ranges::none_of(find_stock_layers(master.modules, /*derived=*/true), trains)) return;
  throw std::logic_error(
      "forward() and apply() would give BatchNorm in training mode only this rank's rows. "
      "Call eval() first, or use evaluate(), or make the call inside backward(), or set "
      "Options::same_batch_on_all_ranks");
}

}  // namespace tutti::dp::internal
