#pragma once

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any.h>

#include <ostream>

namespace tutti::dp {

// BatchNorm that ignores padding. In a replica it follows Options::batch_norm, so by default it
// normalises by the valid values of the whole batch; outside one it is plain masked BatchNorm. Its
// parameters and buffers are those of torch::nn::BatchNorm1d, so checkpoints are interchangeable.
class SyncBatchNormImpl
    : public torch::nn::NormImplBase<1, SyncBatchNormImpl, torch::nn::BatchNormOptions> {
 public:
  using NormImplBase::NormImplBase;

  // input: [B, C, ...]. mask: bool [B, ...], true where the input is valid, or undefined for all.
  // Returns the input's shape, with zeros where it is not valid, whatever it held there. Throws
  // std::invalid_argument for other shapes.
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask = {});

  void pretty_print(std::ostream& stream) const override;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})
  void _check_input_dim(const at::Tensor& input) override;
};

TORCH_MODULE(SyncBatchNorm);

}  // namespace tutti::dp
