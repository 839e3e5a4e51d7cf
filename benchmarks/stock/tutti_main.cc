// The same steps as plain_main.cc, with Tutti's kernels, its optimizer and DataParallel.

#include <torch/torch.h>

#include <exception>
#include <iostream>
#include <string_view>

#include "tutti/benchmarks/instruction_set.h"
#include "tutti/benchmarks/stock/models.h"
#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/kernels/stock.h"
#include "tutti/train/optimizers.h"

namespace dp = tutti::dp;
using stock_models::loss_of;
using torch::Tensor;
using torch::nn::Sequential;

int main(int argc, char** argv) try {
  tutti::benchmarks::follow_libtorchs_instruction_set();
  tutti::kernels::accelerate_stock_layers();
  TORCH_CHECK(argc == 5, "usage: tutti FAMILY SIZE backward|forward|inference DEVICES");
  const auto task = stock_models::make_task(argv[1], argv[2]);
  const std::string_view way = argv[3];
  dp::DataParallel<Sequential> parallel(task.make, tutti::device::select(argv[4]));
  if (way == "inference") {
    parallel.module()->eval();
    const c10::InferenceMode inference;
    stock_models::serve(*parallel.module(), [&] { parallel.forward(task.inputs); });
    return 0;
  }
  tutti::train::AdamW optimizer(parallel.module()->parameters(), 1e-3);
  const auto loss = [](Sequential& net, const Tensor& x, const Tensor& y) {
    return dp::from_mean(loss_of(net->forward(x), y), y.numel());
  };
  stock_models::serve(*parallel.module(), [&] {
    optimizer.zero_grad();
    if (way == "forward") {
      loss_of(parallel.forward(task.inputs), task.labels).backward();
    } else {
      parallel.backward(loss, task.inputs, task.labels);
    }
    optimizer.step();
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
