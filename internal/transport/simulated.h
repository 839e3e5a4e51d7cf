#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace tutti::transport_internal {

// Runs `work` as one launch on a simulated device's current stream. It may use the memory of
// `tensors` through plain pointers. Null until the simulator is in use, so that kernels need not
// link it.
inline void (*launch_simulated)(c10::Device device, at::TensorList tensors,
                                std::function<void()> work) = nullptr;

}  // namespace tutti::transport_internal
