// A training loop for one device, and the same loop on all of them. They end with the same weights.

#include <torch/torch.h>

#include <iostream>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"

namespace dp = tutti::dp;
using torch::Tensor;
using torch::nn::Sequential;

Sequential make_net() {
  torch::manual_seed(0);
  return Sequential(torch::nn::Linear(torch::nn::LinearOptions(8, 16).bias(false)),
                    torch::nn::BatchNorm1d(16), torch::nn::Tanh(), torch::nn::Linear(16, 1));
}

Sequential before(const Tensor& x, const Tensor& y) {
  Sequential net = make_net();
  torch::optim::SGD optimizer(net->parameters(), 0.1);
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    (net->forward(x) - y).square().mean().backward();
    optimizer.step();
  }
  return net;
}

Sequential after(const Tensor& x, const Tensor& y) {
  // 1. Give a function that builds the model, and optimize module().
  dp::DataParallel parallel(make_net, tutti::device::select("auto"));
  torch::optim::SGD optimizer(parallel.module()->parameters(), 0.1);
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    // 2. Return a sum and its count in place of the mean.
    parallel.backward(
        [](Sequential& net, Tensor x, Tensor y) {
          return dp::Loss{.sum = (net->forward(x) - y).square().sum(), .count = y.numel()};
        },
        x, y);
    optimizer.step();
  }
  return parallel.module();
}

int main() {
  const Tensor x = torch::randn({33, 8}), y = x.sum(1, /*keepdim=*/true).sin();
  const Tensor one = before(x, y)->parameters()[0], all = after(x, y)->parameters()[0].cpu();
  std::cout << "The weights " << (all.allclose(one, 1e-3, 1e-4) ? "agree" : "differ") << '\n';
}
