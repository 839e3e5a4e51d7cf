// Steps 3 and 4 of docs/tutorial.md: the loop of port_a_loop.cc with DataParallel::backward, alone
// or as every rank of a job. The argument is a device spec, `auto` by default.
//
//   ./bazelw build //examples:several_processes
//   ./bazelw run //dp:launch -- --nproc=2 -- bazel-bin/examples/several_processes cpu

#include <torch/torch.h>

#include <iomanip>
#include <iostream>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sampler.h"

namespace dp = tutti::dp;
using torch::Tensor;
using torch::nn::Sequential;

Sequential make_net() {
  Sequential net(torch::nn::Linear(8, 16), torch::nn::BatchNorm1d(16), torch::nn::Tanh(),
                 torch::nn::Linear(16, 1));
  net->to(torch::kDouble);
  return net;
}

dp::Loss squared_error(Sequential& net, Tensor x, Tensor y) {
  return {.sum = (net->forward(x) - y).square().sum(), .count = y.numel()};
}

int main(int argc, char** argv) {
  torch::manual_seed(0);
  const Tensor inputs = torch::rand({100, 8}, torch::kDouble);
  const Tensor targets = inputs.sum(1, /*keepdim=*/true).sin();
  std::cout << std::fixed << std::setprecision(4);

  const auto group = dp::ProcessGroup::from_environment();
  const auto placement = tutti::device::select(argc > 1 ? argv[1] : "auto");
  dp::DataParallel parallel(make_net, placement, {.group = group});
  torch::optim::SGD optimizer(parallel.module()->parameters(), 0.1);
  const bool prints = group.rank() == 0;
  if (prints) std::cout << "Ranks: " << group.size() << '\n';

  const dp::Sampler sampler(100, {.batch_size = 25, .shuffle = false}, group);
  for (int epoch = 0; epoch < 3; ++epoch) {
    Tensor loss;
    for (const auto& items : sampler.batches(epoch)) {
      const Tensor index = torch::tensor(items, torch::kLong);
      const Tensor x = inputs.index_select(0, index), y = targets.index_select(0, index);
      optimizer.zero_grad();
      loss = parallel.backward(squared_error, x, y);
      optimizer.step();
    }
    if (prints) std::cout << "Epoch " << epoch << ": loss " << loss.item<double>() << '\n';
  }

  parallel.module()->eval();
  if (prints) std::cout << "Prediction: " << parallel.forward(inputs)[0].item<double>() << '\n';
}
