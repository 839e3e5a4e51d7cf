// The same steps as plain_main.cc, with as much of Tutti as the last argument says.
// Usage: tutti FAMILY SIZE kernels|optimizer|replicas

#include <torch/torch.h>

#include <exception>
#include <iostream>
#include <memory>
#include <string_view>

#include "tutti/benchmarks/stock/models.h"
#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/kernels/stock.h"
#include "tutti/train/optimizers.h"

namespace {

namespace dp = tutti::dp;
namespace train = tutti::train;

template <class Optimizer>
void train_alone(const stock_models::Task& task) {
  auto net = task.make();
  Optimizer optimizer(net->parameters(), 1e-3);
  stock_models::serve(*net, [&] {
    optimizer.zero_grad();
    torch::cross_entropy_loss(net->forward(task.inputs), task.labels).backward();
    optimizer.step();
  });
}

void train_on_replicas(const stock_models::Task& task) {
  dp::DataParallel<torch::nn::Sequential> parallel(task.make, tutti::device::select("auto"));
  train::AdamW optimizer(parallel.module()->parameters(), 1e-3);
  const auto loss = [](torch::nn::Sequential& net, const torch::Tensor& x, const torch::Tensor& y) {
    return dp::Loss{torch::cross_entropy_loss(net->forward(x), y, {}, at::Reduction::Sum),
                    y.numel()};
  };
  stock_models::serve(*parallel.module(), [&] {
    optimizer.zero_grad();
    parallel.backward(loss, task.inputs, task.labels);
    optimizer.step();
  });
}

}  // namespace

int main(int argc, char** argv) try {
  tutti::kernels::accelerate_stock_layers();
  TORCH_CHECK(argc == 4, "usage: tutti FAMILY SIZE kernels|optimizer|replicas");
  const auto task = stock_models::make_task(argv[1], argv[2]);
  const std::string_view last = argv[3];
  if (last == "kernels") {
    train_alone<torch::optim::AdamW>(task);
  } else if (last == "optimizer") {
    train_alone<train::AdamW>(task);
  } else {
    train_on_replicas(task);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
