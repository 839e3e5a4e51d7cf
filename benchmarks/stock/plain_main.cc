// The baseline in benchmarks/compare: LibTorch alone, with none of Tutti linked.
// Usage: plain FAMILY SIZE

#include <torch/torch.h>

#include <exception>
#include <iostream>

#include "tutti/benchmarks/stock/models.h"

int main(int argc, char** argv) try {
  TORCH_CHECK(argc == 3, "usage: plain FAMILY SIZE");
  const auto task = stock_models::make_task(argv[1], argv[2]);
  auto net = task.make();
  torch::optim::AdamW optimizer(net->parameters(), 1e-3);
  stock_models::serve(*net, [&] {
    optimizer.zero_grad();
    torch::cross_entropy_loss(net->forward(task.inputs), task.labels).backward();
    optimizer.step();
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
