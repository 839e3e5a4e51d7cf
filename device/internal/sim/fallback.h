#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

namespace tutti::device::sim::internal {

// The boxed kernel of nearly every operator: runs the CPU's kernel on the device's memory, at once
// or in the order of the current stream.
void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace tutti::device::sim::internal
