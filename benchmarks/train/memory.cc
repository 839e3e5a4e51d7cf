// The peak memory of training 200 MB of weights with AdamW, and of saving and resuming that.
//
//   memory FOLDER LAYERS plain|sharded
//
// Run it twice: the second run resumes. Each rank prints its peak in MB after each stage.

#include <sys/resource.h>
#include <torch/torch.h>

#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/optimizers.h"

namespace dp = tutti::dp;
using torch::nn::ModuleList;

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const int64_t layers = std::stoi(argv[2]), width = 5000;
  const auto group = dp::ProcessGroup::from_environment();
  const auto report = [&](const char* stage) {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    std::cout << c10::str("rank ", group.rank(), " ", stage, " ", usage.ru_maxrss / 1000, "\n")
              << std::flush;
  };
  dp::DataParallel parallel(
      [&] {
        ModuleList net;
        for (int64_t i = 0; i < layers; ++i)
          net->push_back(torch::nn::Linear(width, 10000 / layers));
        return net;
      },
      tutti::device::select("cpu"), {.group = group});
  const auto make =
      [](const std::vector<at::Tensor>& share) -> std::unique_ptr<torch::optim::Optimizer> {
    return std::make_unique<tutti::train::AdamW>(share, 1e-3);
  };
  const auto optimizer = std::string(argv[3]) == "plain"
                             ? make(parallel.module()->parameters())
                             : std::make_unique<dp::ShardedOptimizer>(parallel, make);
  tutti::train::Checkpoints checkpoints(argv[1], group);
  const auto at =
      checkpoints.add("model", *parallel.module()).add("optimizer", *optimizer).resume();
  report(at.step > 0 ? "resumed" : "started");
  for (int step = 0; step < 2; ++step) {
    optimizer->zero_grad();
    parallel.backward(
        [](ModuleList& net, const at::Tensor& x) {
          at::Tensor sum = torch::zeros({});
          for (const auto& layer : *net)
            sum = sum + layer->as<torch::nn::Linear>()->forward(x).square().sum();
          return dp::Loss{sum, x.size(0)};
        },
        torch::randn({2, width}));
    optimizer->step();
  }
  report("trained");
  checkpoints.save({.step = at.step + 2});
  report("saved");
}
