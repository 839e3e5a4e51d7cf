#pragma once

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include <string>

// Any optimizer's state, as the bytes of its own archive.
namespace tutti::train::internal {

// Whether every rank must take part in saving it.
bool is_sharded(const torch::optim::Optimizer& optimizer);

// What must be the same in an optimizer that is to read the bytes, on any placement. LibTorch's own
// match state to parameters by their order, and check nothing.
std::string describe_optimizer(const torch::optim::Optimizer& optimizer);

at::Tensor optimizer_bytes(const torch::optim::Optimizer& optimizer);

// Replaces the state and the options.
void load_optimizer(const at::Tensor& bytes, torch::optim::Optimizer& optimizer);

}  // namespace tutti::train::internal
