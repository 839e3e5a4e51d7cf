#pragma once

#include <functional>

#include "tutti/internal/ops/cuda/device/kernel.h"

namespace tutti::ops::cuda {

// Runs a kernel's body for every thread of the grid, on the calling thread.
//
// Blocks, warps and lanes take their turns in an order that changes from call to call, and each
// runs as far ahead as CUDA allows. Shared memory starts as NaN. So a missing barrier, or a block
// that relies on another, gives a wrong result. Throws std::logic_error if only some threads reach
// a barrier or an exchange. The body must not throw.
void execute(const Grid& grid, const std::function<void(const Thread&)>& body);

}  // namespace tutti::ops::cuda
