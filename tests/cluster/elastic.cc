// Usage: elastic FOLDER GATES
// Trains with Options::shards, and goes on from FOLDER's checkpoint. Before step N it waits while
// the file GATES/N exists, so that a test can add and remove machines at known steps.

#include <torch/torch.h>

#include <chrono>
#include <exception>
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sampler.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/weights.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kShards = 8;
constexpr int64_t kSteps = 12;
constexpr int64_t kSaveEvery = 3;

nn::Sequential make_net() {
  return nn::Sequential(nn::Linear(12, 40), nn::BatchNorm1d(40), nn::ReLU(), nn::Dropout(0.2),
                        nn::Linear(40, 5));
}

dp::Loss loss_of(nn::Sequential& net, const Tensor& x, const Tensor& y) {
  return {torch::cross_entropy_loss(net->forward(x), y, {}, at::Reduction::Sum), y.numel()};
}

void run(const fs::path& folder, const fs::path& gates) {
  const auto group = dp::ProcessGroup::from_environment({.timeout = std::chrono::seconds(10)});
  torch::manual_seed(0);
  const Tensor x = torch::randn({130, 12});
  const Tensor y = torch::randint(5, {130});
  dp::DataParallel parallel(make_net, device::select("cpu"), {.group = group, .shards = kShards});
  dp::ShardedOptimizer optimizer(parallel, [](const std::vector<Tensor>& share) {
    return std::make_unique<torch::optim::AdamW>(share, 1e-2);
  });
  const dp::Sampler sampler(x.size(0), {.batch_size = 29, .shards = kShards}, group);
  train::Checkpoints checkpoints(folder, group);
  checkpoints.add("model", *parallel.module()).add("optimizer", optimizer);

  const int64_t first = checkpoints.resume().step;
  const int64_t batches = std::ssize(sampler.batches(0));
  for (int64_t step = first; step < kSteps; ++step) {
    std::cout << group.size() << " ranks from step " << first << " are at step " << step << ".\n"
              << std::flush;
    while (fs::exists(gates / std::to_string(step)))
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const Tensor items =
        torch::tensor(sampler.batches(step / batches)[step % batches], torch::kLong);
    optimizer.zero_grad();
    parallel.backward(loss_of, x.index_select(0, items), y.index_select(0, items));
    optimizer.step();
    if ((step + 1) % kSaveEvery == 0) checkpoints.save({.step = step + 1});
  }
  if (group.rank() == 0) train::save_weights(*parallel.module(), folder / "model.safetensors");
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) try {
  TORCH_CHECK(argc == 3, "usage: elastic FOLDER GATES");
  tutti::run(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
