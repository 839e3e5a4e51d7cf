#pragma once

#include <memory>
#include <vector>

#include "tutti/dp/internal/engine.h"
#include "tutti/dp/internal/reducer.h"
#include "tutti/dp/internal/replica_backward.h"

namespace tutti::dp::internal {

// What the replicas of one process have summed so far.
struct Sums {
  // By replica; empty for one that has not run.
  std::vector<Gradients> gradients;
  std::vector<OutsideGradient> outside{};
  Loss loss{};
};

// Whether gradients must travel, as opposed to being summed where they lie.
bool needs_buckets(Engine& engine);

// Sums over the replicas and ranks, divides by the total count, and adds the result to the master's
// gradients. Returns the mean loss. `started` holds the buckets that are under way, if any.
at::Tensor deliver_mean(Engine& engine, Sums sums, std::unique_ptr<Reducer> started);

}  // namespace tutti::dp::internal
