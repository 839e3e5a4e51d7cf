#include "tutti/dp/internal/engine/advice.h"

#include <ATen/core/Reduction.h>
#include <torch/csrc/autograd/generated/Functions.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>

#include "tutti/dp/internal/batch_norm/stock_layers.h"
#include "tutti/dp/internal/joining/launch_environment.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

template <class... Losses>
bool is_stock_mean(const torch::autograd::Node* node) {
  return ((dynamic_cast<const Losses*>(node) &&
           static_cast<const Losses*>(node)->reduction == at::Reduction::Mean) ||
          ...);
}

bool is_mean(const torch::autograd::Node* node) {
  namespace nodes = torch::autograd::generated;
  return dynamic_cast<const nodes::MeanBackward0*>(node) ||
         dynamic_cast<const nodes::MeanBackward1*>(node) ||
         is_stock_mean<nodes::NllLossBackward0, nodes::NllLoss2DBackward0, nodes::MseLossBackward0,
                       nodes::BinaryCrossEntropyBackward0,
                       nodes::BinaryCrossEntropyWithLogitsBackward0, nodes::SmoothL1LossBackward0,
                       nodes::HuberLossBackward0>(node);
}

}  // namespace

bool holds_mean(const Loss& loss, bool divided) {
  const bool is_one = !loss.count.tensor().defined() && loss.count.number() == 1;
  return loss.sum.defined() && is_mean(loss.sum.grad_fn().get()) && (divided || !is_one);
}

bool Advice::was_given(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return given_.contains(key);
}

bool Advice::is_new(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return given_.insert(key).second;
}

void Advice::on_unmarked_result(const std::string& function, const std::string& path) {
  if (!is_new("result of " + function)) return;
  TORCH_WARN("Tutti: ", path, " has no batch axis and no marker, so one shard's value stands for ",
             "the whole batch. Return a total or a count as dp::sum, a mean as dp::Loss, and what ",
             "is the same on every replica as dp::shared.");
}

void Advice::on_loss(const Loss& loss, bool divided) {
  if (holds_mean(loss, divided) && is_new("mean")) {
    TORCH_WARN(kMeanAdvice);
  }
}

void Advice::on_captured_leaves(const std::vector<Shard>& shards,
                                const std::vector<std::vector<OutsideGradient>>& outside) {
  std::map<const void*, std::set<size_t>> users;
  for (size_t i = 0; i < shards.size(); ++i) {
    for (const auto& each : outside[i]) {
      if (each.is_captured) users[each.to.edge.function.get()].insert(shards[i].replica);
    }
  }
  std::set<size_t> owners;
  for (const auto& [leaf, replicas] : users) {
    if (replicas.size() == 1) owners.insert(*replicas.begin());
  }
  if (owners.size() < 2 || !is_new("member")) return;
  TORCH_WARN(
      "Tutti: several replicas each use a tensor of their own that needs a gradient, and each ",
      "gets only its shard's. If it is a member of the model, pass it to register_parameter.");
}

void Advice::on_leaf_behind_rows(const Argument& argument, const at::Tensor& leaf) {
  const int64_t rows = argument.tensor.size(argument.axis.value_or(0));
  const bool has_rows =
      leaf.dim() > 0 && (leaf.size(0) == rows || leaf.sizes() == argument.tensor.sizes());
  if (rows == 0 || has_rows || !is_new("leaf")) return;
  TORCH_WARN("Tutti: ", argument.path, " was computed from a tensor of shape ", leaf.sizes(),
             ", whose gradient covers only this rank's rows. If all ranks train that tensor, pass ",
             "it with dp::shared and use it inside the function.");
}

bool Advice::lacks_group(const Options& options) {
  int ranks = 1;
  // A malformed variable is for ProcessGroup to report.
  base_internal::attempt([&] { ranks = read_launch_environment(std::getenv).size; });
  return ranks > options.group.size();
}

void Advice::on_training_alone(const Options& options) {
  if (!is_new("alone")) return;
  if (options.group.size() > 1) {
    TORCH_WARN("Tutti: a backward pass ran through forward() or apply(), which cover only this ",
               "rank's rows, so training this way makes the ranks drift apart. Use ",
               "DataParallel::backward, or set Options::same_batch_on_all_ranks.");
  } else if (lacks_group(options)) {
    TORCH_WARN(
        "Tutti: this process is one of several ranks, but its DataParallel was not given the ",
        "group, so each rank trains a model of its own. Pass {.group = ",
        "dp::ProcessGroup::from_environment()}.");
  }
}

void Advice::on_forward_alone(const Options& options, const Inventory& master) {
  if (options.group.size() == 1 || options.batch_norm != BatchNorm::kWholeBatch) return;
  if (was_given("norm")) return;
  const auto trains = [](const StockLayer& layer) { return layer.module->is_training(); };
  if (std::ranges::none_of(find_stock_layers(master.modules, /*derived=*/true), trains) ||
      !is_new("norm"))
    return;
  TORCH_WARN("Tutti: forward() and apply() give BatchNorm in training mode only this rank's rows. ",
             "Call eval() first, or use evaluate(), or make the call inside backward().");
}

bool Advice::wants_buffer(const std::string& name) {
  const std::lock_guard lock(mutex_);
  return std::has_single_bit(++buffer_writes_[name]) && !given_.contains("buffer");
}

void Advice::on_buffer(const std::string& name, const at::Tensor& differs) {
  const std::lock_guard lock(mutex_);
  buffers_.emplace_back(name, Readback(differs));
}

void Advice::report_buffers() {
  const std::lock_guard lock(mutex_);
  std::erase_if(buffers_, [&](const auto& entry) {
    const at::Tensor differs = entry.second.get();
    if (differs.defined() && differs.item<bool>() && given_.insert("buffer").second) {
      TORCH_WARN("Tutti: the replicas wrote different values to the buffer '", entry.first,
                 "', and only the first one's are kept. To store something about the whole batch, ",
                 "compute it with dp::all_reduce or dp::all_gather.");
    }
    return differs.defined();
  });
}

}  // namespace tutti::dp::internal
