#pragma once

#include <memory>

#include "tutti/dp/internal/gradients/reducer.h"

namespace tutti::dp::internal {

// The strategy for Options::shards, whose replicas are the shards. Each adds its gradients to a
// ShardTree when it ends. The ranks then send each other their trees' sums as bytes, and every one
// finishes the tree by itself, so no library's order of summation decides a bit. The loss of the
// sums must cover all ranks already.
std::unique_ptr<Reducer> make_tree_reducer(const ReducerSetup& setup, Sums& sums);

}  // namespace tutti::dp::internal
