#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <tuple>

#include "tutti/asr/conformer.h"

namespace tutti::asr::internal {

int64_t subsampled_length(Subsampling kind, int64_t frames);

// The encoder's front: two strided convolutions and a projection to its width.
class SubsamplingImpl : public torch::nn::Module {
 public:
  explicit SubsamplingImpl(const ConformerOptions& options);

  // [B, T, bands] and int64 lengths [B] on one device -> [B, T', width] and its lengths.
  std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& features, at::Tensor lengths);

 private:
  Subsampling kind_;
  torch::nn::Conv2d first_{nullptr};
  torch::nn::Conv2d second_{nullptr};
  torch::nn::Linear projection_{nullptr};
  torch::nn::Dropout dropout_{nullptr};
};

}  // namespace tutti::asr::internal
