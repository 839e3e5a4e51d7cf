#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace tutti::testing::property {

constexpr int64_t kWidth = 4;
constexpr int64_t kFrames = 3;

struct NetworkOptions {
  uint64_t seed = 0;
  bool needs_batch_norm = false;
  // Leaves out recurrent layers, which cuDNN differentiates only once.
  bool twice_differentiable = false;
  // If false, the blocks that were drawn for dp::checkpoint are called directly.
  bool checkpoints = false;
  // Adds a BatchNorm that is written in TorchScript, or else the same in plain operators.
  bool has_script_layer = false;
  bool runs_script = false;
};

// A drawn stack of float64 layers, from [B, kWidth, kFrames] to the same shape. Some layers are
// frozen, unused or used twice. Equal seeds give equal layers and weights.
struct Network : torch::nn::Module {
  using Step = std::function<at::Tensor(const at::Tensor&)>;

  explicit Network(const NetworkOptions& options);

  at::Tensor forward(const at::Tensor& x);

  std::vector<Step> steps;
  // [kFrames]. It is always used, and starts out trainable.
  at::Tensor gain;
  // A registered network that forward() does not call, or null.
  std::shared_ptr<Network> second;
};

// Runs the TorchScript that all networks share until its graph is optimised.
void warm_script();

using Net = std::shared_ptr<Network>;

}  // namespace tutti::testing::property
