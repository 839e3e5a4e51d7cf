#pragma once

#include <memory>

#include "tutti/dp/internal/gradients/reducer.h"

namespace tutti::dp::internal {

// The strategy for one process whose replicas share one device. Nothing travels: after backward the
// gradients are added where they lie, in the order of the replicas. On the CPU each worker takes a
// share of the parameters.
std::unique_ptr<Reducer> make_in_place_reducer(const ReducerSetup& setup, Sums& sums);

}  // namespace tutti::dp::internal
