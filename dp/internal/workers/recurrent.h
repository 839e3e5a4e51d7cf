#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <functional>

// cuDNN's recurrent layers draw their dropout from a hidden state, of which each GPU has one. It is
// seeded from the default generator, and built again whenever that generator's state has been set.
// So replicas would draw the same masks, and a checkpoint could not repeat them.
namespace tutti::dp::internal {

// Stands in for `kernel(stack)`, which is lstm, gru, rnn_tanh or rnn_relu. With dropout on an
// accelerator, it runs the layers one by one without any, and applies the ordinary operator between
// them.
void run_recurrent(const c10::FunctionSchema& schema, torch::jit::Stack& stack,
                   const std::function<void(torch::jit::Stack&)>& kernel);

}  // namespace tutti::dp::internal
