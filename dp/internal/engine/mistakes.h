#pragma once

#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/replicas/any_module.h"
#include "tutti/dp/options.h"

// Mistakes that show in one call, with no comparison. Each function throws std::logic_error, with
// the remedy.
namespace tutti::dp::internal {

// The sum is the mean of a stock loss function, and would be divided again.
void check_holds_no_mean(const Loss& loss);

// Several replicas each train a tensor of their own that is no parameter.
void check_captured_leaves(const std::vector<Shard>& shards,
                           const std::vector<std::vector<OutsideGradient>>& outside);

// Across ranks: a split argument was computed from a `leaf` that has no rows.
void check_leaf_behind_rows(const Argument& argument, const at::Tensor& leaf);

// Whether the job has several ranks that the options do not know of.
bool lacks_group(const Options& options);

// For training that no other rank hears of.
void check_may_train_alone(const Options& options);

// For a forward() that no other rank hears of.
void check_may_normalise_alone(const Options& options, const Inventory& master);

}  // namespace tutti::dp::internal
