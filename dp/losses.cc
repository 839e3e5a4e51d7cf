#include "tutti/dp/losses.h"

#include <ATen/Functions.h>

#include <stdexcept>

#include "tutti/dp/collective/collectives.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/rendezvous.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp {
namespace {

// This replica's part of a term's mean, times the number of members.
at::Tensor part_of_mean(const Loss& term) {
  base_internal::require(internal::is_stated(term.count),
                         "a term of a sum of losses has no count; write dp::Loss{sum, count}");
  const auto [sum, count] = internal::checked(term);
  // A count that is on the host stays there.
  const auto own = count.tensor().defined() ? count.tensor().view({1})
                                            : at::full({1}, count.number(), at::kDouble);
  const auto average = internal::all_gather_as("a sum of losses", own).mean();
  return Loss{sum, average.is_cpu() ? Count(average.item<double>()) : Count(average)}.mean();
}

}  // namespace

Loss from_mean(const at::Tensor& mean, const Count& count) {
  const base_internal::NoAutocast no_autocast;
  const auto [value, things] = internal::checked({mean, count});
  if (!things.tensor().defined()) {
    return {things.number() > 0 ? value.mul(things.number()) : at::zeros_like(value), things};
  }
  const auto weight = things.tensor().to(value.scalar_type());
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
        "terms' "
        "sums with weights of your own, in one dp::Loss, or call backward() for each batch");
  }
  const base_internal::NoAutocast no_autocast;
  const auto first = part_of_mean(a);
  return {first.add(part_of_mean(b)), 1};
}

Loss operator*(double factor, const Loss& loss) {
  return {internal::checked(loss).sum.mul(factor), loss.count};
}

}  // namespace tutti::dp
