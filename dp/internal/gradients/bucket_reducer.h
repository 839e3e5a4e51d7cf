#pragma once

#include <memory>

#include "tutti/dp/internal/gradients/reducer.h"

namespace tutti::dp::internal {

// The strategy for several devices or ranks. Dense gradients travel in flat buckets, and a bucket
// leaves as soon as every replica has completed it, while backward goes on. Sparse gradients, and
// any that come after their bucket has left, follow afterwards.
std::unique_ptr<Reducer> make_bucket_reducer(const ReducerSetup& setup, Sums& sums);

}  // namespace tutti::dp::internal
