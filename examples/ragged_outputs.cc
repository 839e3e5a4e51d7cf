// Each replica trims its own rows' padding, so their results differ in length.

#include <torch/torch.h>

#include <iostream>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"

namespace dp = tutti::dp;
using torch::Tensor;
using torch::nn::Linear;

Tensor encode(Linear& net, const Tensor& x, const Tensor& lengths) {
  return net(x.slice(1, 0, lengths.max().item<int64_t>()));
}

int main() {
  dp::DataParallel parallel([] { return Linear(4, 2); }, tutti::device::select("2xcpu"));
  const Tensor x = torch::randn({4, 10, 4}), lengths = torch::tensor({9, 7, 4, 2});
  try {
    parallel.apply(encode, x, dp::host(lengths));
  } catch (const std::invalid_argument& error) {
    std::cout << "Without a marker: " << error.what() << '\n';
  }
  const Tensor y = parallel.apply(
      [](Linear& net, Tensor x, Tensor lengths) { return dp::padded(encode(net, x, lengths), 0); },
      x, dp::host(lengths));
  std::cout << "With dp::padded: " << y.sizes() << '\n';
}
