#include "tutti/dp/losses.h"

#include <ATen/Functions.h>
#include <ATen/record_function.h>

#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tutti/dp/internal/engine/mistakes.h"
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
  internal::check_holds_no_mean(term);
  return internal::checked(term);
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
  RECORD_FUNCTION("dp::Loss::operator+", c10::ArrayRef<const c10::IValue>());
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
