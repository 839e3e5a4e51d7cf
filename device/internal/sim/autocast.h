#pragma once

#include <torch/library.h>

namespace tutti::device::sim::internal {

// Casts under autocast by the lists of operators that CUDA uses.
void register_autocast(torch::Library& library);

}  // namespace tutti::device::sim::internal
