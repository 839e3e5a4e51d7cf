// Usage: resume FOLDER
// Uses the parts of //train from another project, and checks that a resumed run ends as a whole
// one.

#include <ATen/Functions.h>
#include <torch/nn/modules/linear.h>
#include <torch/utils.h>

#include <filesystem>
#include <iostream>

#include "tutti/train/autocast.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/loader.h"
#include "tutti/train/optimizers.h"
#include "tutti/train/weights.h"

namespace train = tutti::train;

static torch::nn::Linear run(const std::filesystem::path& folder, int64_t epochs) {
  torch::manual_seed(0);
  torch::nn::Linear net(4, 1);
  const at::Tensor rows = at::randn({9, 4});
  train::AdamW optimizer(net->parameters(), 0.1);
  train::Checkpoints checkpoints(folder);
  checkpoints.add("model", *net).add("optimizer", optimizer);
  const tutti::dp::Sampler sampler(9, {.batch_size = 4});
  for (int64_t epoch = checkpoints.resume().epoch; epoch < epochs; ++epoch) {
    for (const at::Tensor& x :
         train::load_batches(sampler, epoch, [&](int64_t item) { return rows[item]; })) {
      const train::Autocast autocast(c10::kCPU, at::kFloat);
      optimizer.zero_grad();
      net(x).square().mean().backward();
      optimizer.step();
    }
    checkpoints.save({.epoch = epoch + 1, .step = epoch + 1});
  }
  return net;
}

int main(int argc, char** argv) {
  if (argc != 2) return 1;
  const std::filesystem::path folder = argv[1];
  train::save_weights(*run(folder / "whole", 3), folder / "model");
  torch::nn::Linear whole = run(folder / "parts", 1);
  train::load_weights(*whole, folder / "model");
  const bool same = run(folder / "parts", 3)->weight.equal(whole->weight);
  std::cout << (same ? "Resumed\n" : "Failed\n");
  return same ? 0 : 1;
}
