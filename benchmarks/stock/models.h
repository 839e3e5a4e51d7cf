#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <functional>
#include <string_view>

// Ordinary classifiers, built of torch::nn layers only. models.py has the same in Python, except
// for "gru" and "policy".
namespace stock_models {

struct Task {
  std::function<torch::nn::Sequential()> make;
  torch::Tensor inputs;
  torch::Tensor labels;
};

// Throws std::invalid_argument for an unknown family, or a size but "small", "medium" or "large".
Task make_task(std::string_view family, std::string_view size);

// Prints the number of parameters, and takes steps as benchmarks/yardstick/jobs.py asks for them.
void serve(const torch::nn::Module& net, const std::function<void()>& step);

}  // namespace stock_models
