// Trains a stock model with BatchNorm and dropout once on each device spec that it is given, and
// prints a checksum of the weights each time. Under a launcher, it trains across the ranks.
//
//   ./bazelw run //examples:same_bits -- cpu 2xcpu 5xcpu

#include <c10/util/hash.h>
#include <torch/torch.h>

#include <iostream>
#include <string>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sampler.h"

namespace dp = tutti::dp;
namespace nn = torch::nn;
using torch::Tensor;

nn::Sequential make_net() {
  return nn::Sequential(nn::Conv2d(1, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::Dropout(0.2),
                        nn::Flatten(), nn::Linear(8 * 6 * 6, 10));
}

dp::Loss loss_fn(nn::Sequential& net, Tensor x, Tensor y) {
  return dp::from_mean(nn::functional::cross_entropy(net->forward(x), y), y.size(0));
}

std::string train(const std::string& devices, const dp::ProcessGroup& group) {
  torch::manual_seed(0);
  const Tensor x = torch::randn({370, 1, 8, 8});
  const Tensor y = torch::randint(10, {370});

  dp::DataParallel parallel(make_net, tutti::device::select(devices),
                            {.group = group, .shards = 8});
  const dp::Sampler sampler(x.size(0), {.batch_size = 32, .shards = 8}, group);

  torch::optim::AdamW optimizer(parallel.module()->parameters(), 1e-3);
  for (const auto& items : sampler.batches(/*epoch=*/0)) {
    const Tensor index = torch::tensor(items, torch::kLong);
    optimizer.zero_grad();
    parallel.backward(loss_fn, x.index_select(0, index), y.index_select(0, index));
    optimizer.step();
  }

  std::string bytes;
  for (const auto& list : {parallel.module()->parameters(), parallel.module()->buffers()}) {
    for (const Tensor& tensor : list) {
      const Tensor host = tensor.detach().cpu();
      bytes.append(static_cast<const char*>(host.data_ptr()), host.nbytes());
    }
  }
  return c10::sha1(bytes).str();
}

int main(int argc, char** argv) try {
  const auto group = dp::ProcessGroup::from_environment();
  std::vector<std::string> specs(argv + 1, argv + argc);
  if (specs.empty()) specs.emplace_back("auto");
  for (const std::string& devices : specs) {
    const std::string checksum = train(devices, group);
    if (group.rank() == 0) std::cout << checksum << "  " << devices << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
