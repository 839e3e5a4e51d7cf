// The same program trains alone, or as every rank of a job:
//
//   ./bazelw build //examples:several_processes
//   ./bazelw run //dp:launch -- --nproc=2 -- bazel-bin/examples/several_processes

#include <torch/torch.h>

#include <iomanip>
#include <iostream>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sampler.h"

namespace dp = tutti::dp;
using torch::Tensor;
using torch::nn::Linear;

int main() {
  const auto group = dp::ProcessGroup::from_environment();
  torch::manual_seed(0);
  const Tensor x = torch::randn({101, 8}), y = x.sum(1, /*keepdim=*/true).sin();
  dp::DataParallel parallel([] { return Linear(8, 1); }, tutti::device::select("auto"),
                            {.group = group});
  torch::optim::SGD optimizer(parallel.module()->parameters(), 0.05);

  // Each rank gets its share of every batch, which may be empty.
  const dp::Sampler sampler(x.size(0), {.batch_size = 20}, group);
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const auto& items : sampler.batches(epoch)) {
      const Tensor index = torch::tensor(items, torch::kLong);
      optimizer.zero_grad();
      const Tensor loss = parallel.backward(
          [](Linear& net, Tensor x, Tensor y) {
            return dp::Loss{.sum = (net(x) - y).square().sum(), .count = y.numel()};
          },
          x.index_select(0, index), y.index_select(0, index));
      optimizer.step();
      if (group.rank() == 0)
        std::cout << "Loss " << std::setprecision(7) << loss.item<float>() << '\n';
    }
  }
}
