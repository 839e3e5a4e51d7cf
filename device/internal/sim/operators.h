#pragma once

namespace tutti::device::sim::internal {

// Gives the simulated devices their kernels. Call once.
void register_operators();

}  // namespace tutti::device::sim::internal
