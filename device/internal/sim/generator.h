#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Device.h>

// The simulated devices' random generators. Each wraps a CPU generator, which the host's kernels
// then draw from.
namespace tutti::device::sim::internal {

at::Generator new_generator(c10::Device device);
const at::Generator& default_generator(c10::Device device);

// The CPU generator that holds a simulated one's state. Throws for any other generator.
at::Generator host_generator(const at::Generator& generator);

}  // namespace tutti::device::sim::internal
