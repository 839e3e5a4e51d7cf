#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/conv.h>

#include <cstdint>
#include <tuple>
#include <vector>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/encoder/linear.h"

namespace tutti::asr::internal {

// The encoder's front: strided convolutions and a projection to its width.
class SubsamplingImpl : public torch::nn::Module {
 public:
  explicit SubsamplingImpl(const ConformerOptions& options);

  // [B, T, bands] and int64 lengths [B] on one device -> [B, T', width] and its lengths.
  std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& features, at::Tensor lengths);

  // Trades the projection's weight for a packed one.
  void freeze() { projection_->freeze(ops::Packing::kFloat32); }
  // The same as forward() for one clip without padding, [T, bands] -> [T', width], for a T' of at
  // least 1.
  at::Tensor forward_clip(const at::Tensor& features);

 private:
  struct Stage {
    torch::nn::Conv2d strided{nullptr};
    // Only after a depthwise convolution.
    torch::nn::Conv2d pointwise{nullptr};
  };

  // [B, T, bands] -> [B, T', channels * bands']. `lengths` follow the stages, unless they are
  // undefined.
  at::Tensor convolve(const at::Tensor& features, at::Tensor& lengths);
  at::Tensor project(const at::Tensor& x);

  ConformerOptions options_;
  std::vector<Stage> stages_;
  Linear projection_{nullptr};
};

// One stage makes (T + length_offset) / 2 frames of T.
inline int64_t length_offset(Subsampling kind) { return kind == Subsampling::kUnpadded ? -1 : 1; }

}  // namespace tutti::asr::internal
