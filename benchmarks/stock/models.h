#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <functional>
#include <string_view>

// The networks of networks.h with a batch for each. models.py has five of them in PyTorch, and
// jax_models.py three in JAX.
namespace stock_models {

struct Task {
  std::function<torch::nn::Sequential()> make;
  torch::Tensor inputs;
  torch::Tensor labels;
};

// Throws std::invalid_argument for an unknown family, or a size but "small", "medium" or "large".
Task make_task(std::string_view family, std::string_view size);

// The mean over the labels: of the cross entropy if they are classes, and else of squared errors.
torch::Tensor loss_of(const torch::Tensor& outputs, const torch::Tensor& labels);

// Prints the number of parameters, and takes steps as benchmarks/yardstick/jobs.py asks for them.
void serve(const torch::nn::Module& net, const std::function<void()>& step);

}  // namespace stock_models
