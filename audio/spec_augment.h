#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <cstdint>

namespace tutti::audio {

// The defaults are those of the Conformer paper, for 80 bands.
struct SpecAugmentOptions {
  int64_t frequency_masks = 2;
  // The most bands in one mask.
  int64_t frequency_width = 27;
  int64_t time_masks = 10;
  // The most frames in one mask, as a share of the clip's own frames.
  double time_ratio = 0.05;
};

// SpecAugment (Park et al. 2019) without time warping. In training mode it sets random runs of
// bands and of frames to zero, anew for each clip; otherwise it returns its input. It draws from
// a kernels::RowRandom if one lives, or else from LibTorch's CPU generator. It never waits for a
// device.
//
//   features      [B, bands, frames]
//   frame_counts  optionally [B], int32 or int64, on the CPU or on the features' device
//
// Throws std::invalid_argument for impossible options or shapes.
class SpecAugmentImpl : public torch::nn::Cloneable<SpecAugmentImpl> {
 public:
  explicit SpecAugmentImpl(const SpecAugmentOptions& options = {});
  void reset() override {}

  torch::Tensor forward(const torch::Tensor& features, const torch::Tensor& frame_counts = {});

  const SpecAugmentOptions& options() const { return options_; }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  SpecAugmentOptions options_;
};
TORCH_MODULE(SpecAugment);

}  // namespace tutti::audio
