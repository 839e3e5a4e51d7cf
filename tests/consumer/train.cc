// Usage: train [DEVICES]
// Trains a small model with Tutti and without, and checks that the weights agree. Under a launcher,
// every rank takes the same batch.

#include <ATen/Context.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>
#include <torch/version.h>

#include <iostream>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"

namespace dp = tutti::dp;

int main(int argc, char** argv) {
  const auto make = [] {
    torch::manual_seed(0);
    return torch::nn::Linear(4, 1);
  };
  torch::nn::Linear plain = make();
  dp::DataParallel parallel(make, tutti::device::select(argc > 1 ? argv[1] : "2xcpu"),
                            {.group = dp::ProcessGroup::from_environment()});
  torch::optim::SGD plain_optimizer(plain->parameters(), 0.1);
  torch::optim::SGD optimizer(parallel.module()->parameters(), 0.1);
  const torch::Tensor x = torch::randn({33, 4});
  const torch::Tensor y = x.sum(1, /*keepdim=*/true);
  const auto loss = [](torch::nn::Linear& net, torch::Tensor input, torch::Tensor target) {
    return dp::Loss{.sum = (net(input) - target).square().sum(), .count = target.size(0)};
  };
  for (int step = 0; step < 100; ++step) {
    plain_optimizer.zero_grad();
    loss(plain, x, y).mean().backward();
    plain_optimizer.step();
    optimizer.zero_grad();
    parallel.backward(loss, x, y);
    optimizer.step();
  }
  const torch::Tensor weight = parallel.module()->weight.cpu();
  const bool trained = weight.allclose(torch::ones({1, 4}), 1e-3) && weight.allclose(plain->weight);
  std::cout << (trained ? "Trained" : "Failed") << " with LibTorch " << TORCH_VERSION
            << (at::detail::getCUDAHooks().hasCUDART() ? " and CUDA\n" : "\n");
  return trained ? 0 : 1;
}
