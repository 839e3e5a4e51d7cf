#include "tutti/dp/losses.h"

#include <ATen/Functions.h>

#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tutti/dp/internal/engine/advice.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/dp/internal/workers/rendezvous.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp {
namespace {

Loss checked_term(const Loss& term) {
  if (internal::holds_mean(term, /*divided=*/false)) {
    TORCH_WARN_ONCE(internal::kMeanAdvice);
  }
  return internal::checked(term);
}

// `all` is [members, 2]: each one's sum and count.
void check_penalty(const Count& count, const at::Tensor& all) {
  if (count.tensor().defined() || count.number() != 1 || !all.select(1, 1).eq(1).all().item<bool>())
    return;
  if (all.allclose(all[0], 1e-3, 1e-12, /*equal_nan=*/true)) return;
  TORCH_WARN_ONCE(
      "Tutti: a term dp::Loss{x, 1} differs between the replicas, so it depends on their ",
      "rows. Give it its real count, or compute it with dp::all_reduce.");
}

// A mean that was divided by a count of zero passes NaN back even if its own gradient is zero.
class DropNanOfEmptyMean final : public torch::autograd::FunctionPostHook {
 public:
  explicit DropNanOfEmptyMean(at::Tensor is_empty) : is_empty_(std::move(is_empty)) {}

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& gradients,
                                     const std::vector<at::Tensor>& /*incoming*/) override {
    auto kept = gradients;
    for (auto& gradient : kept) {
      if (!gradient.defined() || gradient.device() != is_empty_.device()) continue;
      gradient = at::where(gradient.isnan().logical_and(is_empty_), 0, gradient);
    }
    return kept;
  }

 private:
  at::Tensor is_empty_;
};

void guard_divisions(const at::Tensor& mean, const at::Tensor& is_empty) {
  internal::walk_graph(internal::edges_of({mean}), [&](torch::autograd::Node& node) {
    if (node.num_inputs() != 1 || !node.input_metadata(0).shape_as_dim_vector().empty())
      return false;
    if (!node.name().starts_with("Div")) return true;
    node.add_post_hook(std::make_unique<DropNanOfEmptyMean>(is_empty));
    return false;
  });
}

}  // namespace

Loss from_mean(const at::Tensor& mean, const Count& count) {
  const base_internal::NoAutocast no_autocast;
  const auto [value, things] = internal::checked({mean, count});
  if (!things.tensor().defined()) {
    return {things.number() > 0 ? value.mul(things.number()) : at::zeros_like(value), count};
  }
  const auto weight = things.tensor().to(value.scalar_type());
  guard_divisions(value, weight.le(0));
  return {at::where(weight.gt(0), value, 0).mul(weight), things};
}

Count internal::class_count(const at::Tensor& target, int64_t ignore_index,
                            const at::Tensor& weight) {
  // With probabilities as targets, the classes are on axis 1 and weights do not enter the count.
  if (target.is_floating_point()) return target.dim() < 2 ? 1 : target.numel() / target.size(1);
  const auto counted = target.ne(ignore_index);
  if (!weight.defined()) return counted.sum();
  const auto classes = at::where(counted, target, 0).flatten().to(at::kLong);
  return weight.detach().index_select(0, classes).mul(counted.flatten()).sum(at::kDouble);
}

Loss operator+(const Loss& a, const Loss& b) {
  const auto* context = internal::ReplicaContext::current();
  if (context && context->rendezvous.options().accumulates) {
    throw std::logic_error(
        "under accumulate(), a sum of losses cannot know its terms' total counts. Add up the "
        "terms' sums with weights of your own, in one dp::Loss, or call backward() for each batch");
  }
  const base_internal::NoAutocast no_autocast;
  base_internal::require(internal::is_stated(a.count) && internal::is_stated(b.count),
                         "a term of a sum of losses has no count; write dp::Loss{sum, count}");
  const Loss first = checked_term(a);
  const Loss second = checked_term(b);
  const auto sums =
      at::stack({first.sum, transport_internal::move_to(second.sum, first.sum.device())});
  const auto count_of = [&](const Loss& term) {
    return transport_internal::move_to(internal::as_tensor(term.count), sums.device());
  };
  const auto counts = at::stack({count_of(first), count_of(second)});
  const auto own = at::stack({sums.detach().to(at::kDouble), counts}).unsqueeze(0);
  const auto all = internal::all_gather_as("a sum of losses", own);
  if (context && context->rows > 1 && all.is_cpu()) {
    check_penalty(a.count, all.select(2, 0));
    check_penalty(b.count, all.select(2, 1));
  }
  const auto averages = all.mean(0);
  const auto weights = at::where(averages[1].gt(0), averages[1].reciprocal(), 0);
  // Every replica gets the value of the whole batch, with the gradient of its own rows. With a
  // count of one each, their mean has the whole batch's gradient too.
  const auto value = sums.sub(sums.detach()).add(averages[0]).mul(weights).sum();
  return {value.to(sums.is_floating_point() ? sums.scalar_type() : at::kFloat), 1};
}

Loss operator*(double factor, const Loss& loss) {
  return {checked_term(loss).sum.mul(factor), loss.count};
}

}  // namespace tutti::dp
