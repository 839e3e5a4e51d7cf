#pragma once

#include <functional>

#include "tutti/tests/support/nets.h"

namespace tutti::testing {

// Trains a Kit under `options` with a ShardedOptimizer, beside the unwrapped model with a plain
// one, and expects the same losses, norms and weights. The steps clip, accumulate in a window and
// outside one, leave parameters unused, and have batches of fewer rows than replicas. `own` gives
// this rank's part of a batch.
void expect_sharded_training_matches(const device::Placement& placement, const dp::Options& options,
                                     const Step& step, bool hold,
                                     const std::function<at::Tensor(const at::Tensor&)>& own);

}  // namespace tutti::testing
