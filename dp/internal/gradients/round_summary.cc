#include "tutti/dp/internal/gradients/round_summary.h"

#include <ATen/Functions.h>

#include <span>

namespace tutti::dp::internal {
namespace {

// The ranks add these up as plain doubles, so a flag counts the ranks that raised it.
struct StepTally {
  double late;
  double outside;
  double counts_on_device;
  double sums_on_device;
  double count;
  double sum;
};
struct ParameterTally {
  double dense;
  double sparse;
  double sparse_dims;
};

}  // namespace

RoundSummary summarize(const BucketRound& round, const Sums& sums, size_t parameters,
                       Peers* peers) {
  const size_t bytes = sizeof(StepTally) + parameters * sizeof(ParameterTally);
  const at::Tensor message = at::zeros({static_cast<int64_t>(bytes / sizeof(double))}, at::kDouble);
  StepTally& step = *static_cast<StepTally*>(message.data_ptr());
  const std::span tallies(reinterpret_cast<ParameterTally*>(&step + 1), parameters);

  for (size_t i = 0; i < parameters; ++i) {
    tallies[i].dense = round.is_used(i) ? 1 : 0;
    for (const auto& own : sums.gradients) {
      if (own.empty() || !own[i].defined()) continue;
      if (is_dense(own[i])) {
        step.late = 1;
      } else {
        tallies[i].sparse = 1;
        tallies[i].sparse_dims = static_cast<double>(own[i].sparse_dim());
      }
    }
  }
  step.outside = sums.outside.empty() ? 0 : 1;
  step.counts_on_device = sums.loss.count.tensor().defined() ? 1 : 0;
  step.count = sums.loss.count.number();
  if (sums.loss.sum.is_cpu()) {
    step.sum = sums.loss.sum.item<double>();
  } else {
    step.sums_on_device = 1;
  }
  if (peers) peers->host().reduce(message)();

  RoundSummary summary{.parameters = {},
                       .has_late_gradients = step.late > 0,
                       .has_outside_gradients = step.outside > 0,
                       .has_counts_on_device = step.counts_on_device > 0,
                       .count = step.count,
                       .sum = step.sums_on_device == 0 ? std::optional(step.sum) : std::nullopt};
  for (const ParameterTally& tally : tallies) {
    summary.parameters.push_back(
        {.has_dense = tally.dense > 0,
         .sparse_dims =
             tally.sparse > 0 ? static_cast<int64_t>(tally.sparse_dims / tally.sparse) : 0});
  }
  return summary;
}

}  // namespace tutti::dp::internal
