#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Device.h>

namespace tutti::device::sim::internal {

at::Generator new_generator(c10::Device device);
const at::Generator& default_generator(c10::Device device);

// The CPU generator that holds a simulated one's state. Throws for any other generator.
at::Generator host_generator(const at::Generator& generator);

}  // namespace tutti::device::sim::internal
