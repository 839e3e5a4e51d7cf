#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <vector>

#include "tutti/nas/internal/model/norm.h"
#include "tutti/nas/space.h"

// The parts of the macro space's networks. Each is first a plan, which gives its cost without
// building it. Images are [B, C, H, W] here, and results have their channels last in memory.
namespace tutti::nas::internal {

// A convolution without bias, then BatchNorm.
struct ConvPlan {
  int64_t inputs;
  int64_t outputs;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t groups = 1;
  bool relu = true;
};

struct BlockPlan {
  static BlockPlan stem(const ImageTask& task);
  static BlockPlan layer(int64_t number, int64_t block);
  static BlockPlan head(const ImageTask& task);

  // None for the identity.
  std::vector<ConvPlan> convolutions;
  bool adds_input = false;
  // If positive, a global average and a linear layer follow.
  int64_t classes = 0;
};

// Whether that layer halves the image and doubles the channels.
bool begins_stage(int64_t layer);

class MacroBlock : public torch::nn::Module {
 public:
  explicit MacroBlock(BlockPlan plan);

  at::Tensor forward(const at::Tensor& images);

 private:
  BlockPlan plan_;
  std::vector<at::Tensor> weights_;
  std::vector<Norm> norms_;
  at::Tensor classifier_weight_;
  at::Tensor classifier_bias_;
};

}  // namespace tutti::nas::internal
