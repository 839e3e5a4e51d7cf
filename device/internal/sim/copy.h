#pragma once

#include <ATen/core/Tensor.h>

#include "tutti/device/sim.h"

namespace tutti::device::sim::internal {

// aten::copy_ with a simulated device on either side, ordered as CUDA orders it.
at::Tensor& copy(at::Tensor& target, const at::Tensor& source, bool non_blocking);

// All but `host_waits` and `launches`.
Counters copy_counters();

void corrupt_link(c10::Device first, c10::Device second);

// Zeroes the counters and repairs the links.
void reset_copies();

}  // namespace tutti::device::sim::internal
