#pragma once

namespace tutti::device::sim::internal {

// What the keys of PrivateUse1 are needed for.
inline constexpr const char* kSimPurpose = "run simulated devices";

// Gives the simulated devices their kernels. Call once.
void register_operators();

}  // namespace tutti::device::sim::internal
