// Step 2 of docs/tutorial.md: the loop of plain_loop.cc on several replicas, with the same results.
// The argument is a device spec, `auto` by default.
//
//   ./bazelw run //examples:port_a_loop -- 2xcpu

#include <torch/torch.h>

#include <iomanip>
#include <iostream>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"

namespace dp = tutti::dp;
using torch::Tensor;
using torch::nn::Sequential;

Sequential make_net() {
  Sequential net(torch::nn::Linear(8, 16), torch::nn::BatchNorm1d(16), torch::nn::Tanh(),
                 torch::nn::Linear(16, 1));
  net->to(torch::kDouble);
  return net;
}

int main(int argc, char** argv) {
  torch::manual_seed(0);
  const Tensor inputs = torch::rand({100, 8}, torch::kDouble);
  const Tensor targets = inputs.sum(1, /*keepdim=*/true).sin();
  std::cout << std::fixed << std::setprecision(4);

  const auto placement = tutti::device::select(argc > 1 ? argv[1] : "auto");
  dp::DataParallel parallel(make_net, placement);
  torch::optim::SGD optimizer(parallel.module()->parameters(), 0.1);
  std::cout << "Replicas: " << parallel.size() << '\n';

  for (int epoch = 0; epoch < 3; ++epoch) {
    Tensor loss;
    for (int64_t row = 0; row < 100; row += 25) {
      const Tensor x = inputs.narrow(0, row, 25), y = targets.narrow(0, row, 25);
      optimizer.zero_grad();
      const Tensor output = parallel.forward(x);
      loss = (output - y.to(output.device())).square().mean();
      loss.backward();
      optimizer.step();
    }
    std::cout << "Epoch " << epoch << ": loss " << loss.item<double>() << '\n';
  }

  parallel.module()->eval();
  std::cout << "Prediction: " << parallel.forward(inputs)[0].item<double>() << '\n';
}
