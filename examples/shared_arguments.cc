// An argument that is no batch goes whole to every replica, and its gradient is their sum.

#include <torch/torch.h>

#include <iostream>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"

namespace dp = tutti::dp;
using torch::Tensor;
using torch::nn::Linear;

Tensor score(Linear& net, const Tensor& x, const Tensor& prototypes) {
  return net(x).matmul(prototypes.t());
}

int main() {
  dp::DataParallel parallel([] { return Linear(4, 8); }, tutti::device::select("3xcpu"));
  const Tensor x = torch::randn({7, 4}), prototypes = torch::randn({5, 8}).requires_grad_();
  try {
    parallel.apply(score, x, prototypes);
  } catch (const std::invalid_argument& error) {
    std::cout << "Without a marker: " << error.what() << '\n';
  }
  const auto gradient = [&](const Tensor& scores) {
    return torch::autograd::grad({scores.square().sum()}, {prototypes})[0];
  };
  const Tensor split = gradient(parallel.apply(score, x, dp::shared(prototypes)));
  const Tensor whole = gradient(score(parallel.module(), x, prototypes));
  std::cout << "With dp::shared the gradients "
            << (split.allclose(whole, 1e-4, 1e-4) ? "agree" : "differ") << '\n';
}
