// The baseline in benchmarks/compare: LibTorch alone, with none of Tutti linked.

#include <torch/torch.h>

#include <exception>
#include <iostream>
#include <string_view>

#include "tutti/benchmarks/stock/models.h"

namespace {

void put_channels_last(const torch::Tensor& tensor) {
  if (tensor.dim() >= 4)
    tensor.set_data(tensor.detach().to(tensor.dim() == 4 ? at::MemoryFormat::ChannelsLast
                                                         : at::MemoryFormat::ChannelsLast3d));
}

}  // namespace

int main(int argc, char** argv) try {
  TORCH_CHECK(argc == 5, "usage: plain FAMILY SIZE training|inference default|channels_last");
  const auto task = stock_models::make_task(argv[1], argv[2]);
  auto net = task.make();
  if (std::string_view(argv[4]) == "channels_last") {
    for (const auto& tensor : net->parameters()) put_channels_last(tensor);
    for (const auto& tensor : {task.inputs, task.labels}) put_channels_last(tensor);
  }
  if (std::string_view(argv[3]) == "inference") {
    net->eval();
    const c10::InferenceMode inference;
    stock_models::serve(*net, [&] { net->forward(task.inputs); });
    return 0;
  }
  torch::optim::AdamW optimizer(net->parameters(), 1e-3);
  stock_models::serve(*net, [&] {
    optimizer.zero_grad();
    stock_models::loss_of(net->forward(task.inputs), task.labels).backward();
    optimizer.step();
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
