// Step 1 of docs/tutorial.md: a LibTorch training loop that knows nothing of Tutti.
//
//   ./bazelw run //examples:plain_loop

#include <torch/torch.h>

#include <iomanip>
#include <iostream>

using torch::Tensor;
using torch::nn::Sequential;

Sequential make_net() {
  Sequential net(torch::nn::Linear(8, 16), torch::nn::BatchNorm1d(16), torch::nn::Tanh(),
                 torch::nn::Linear(16, 1));
  net->to(torch::kDouble);
  return net;
}

int main() {
  torch::manual_seed(0);
  const Tensor inputs = torch::rand({100, 8}, torch::kDouble);
  const Tensor targets = inputs.sum(1, /*keepdim=*/true).sin();
  std::cout << std::fixed << std::setprecision(4);

  Sequential net = make_net();
  torch::optim::SGD optimizer(net->parameters(), 0.1);

  for (int epoch = 0; epoch < 3; ++epoch) {
    Tensor loss;
    for (int64_t row = 0; row < 100; row += 25) {
      const Tensor x = inputs.narrow(0, row, 25), y = targets.narrow(0, row, 25);
      optimizer.zero_grad();
      loss = (net->forward(x) - y).square().mean();
      loss.backward();
      optimizer.step();
    }
    std::cout << "Epoch " << epoch << ": loss " << loss.item<double>() << '\n';
  }

  net->eval();
  std::cout << "Prediction: " << net->forward(inputs)[0].item<double>() << '\n';
}
