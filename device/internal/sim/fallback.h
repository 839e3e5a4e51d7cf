#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include <functional>

namespace tutti::device::sim::internal {

// The boxed kernel of nearly every operator: runs the CPU's kernel on the device's memory, at once
// or in the order of the current stream.
void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// For transport_internal::launch_simulated.
void launch_kernel(c10::Device device, at::TensorList tensors, std::function<void()> work);

}  // namespace tutti::device::sim::internal
