#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <memory>
#include <tuple>

namespace tutti::asr {

namespace internal {
class ConformerBlocksImpl;
class SubsamplingImpl;
}  // namespace internal

// What each 3x3 convolution of stride 2 makes of T frames.
enum class Subsampling {
  kPadded,     // ceil(T / 2)
  kUnpadded,   // (T - 1) / 2
  kDepthwise,  // ceil(T / 2). All but the first are depthwise and then pointwise, as in Parakeet.
};

struct ConformerOptions {
  int64_t bands = 80;
  int64_t width = 144;  // Even, and a multiple of `heads`.
  int64_t layers = 16;
  int64_t heads = 4;
  int64_t kernel_size = 31;
  double dropout = 0.1;
  Subsampling subsampling = Subsampling::kPadded;
  int64_t subsampling_channels = 144;
  int64_t subsampling_factor = 4;  // 2, 4, 8 or 16.
  int64_t feed_forward_width = 0;  // 0 for four times the width.
  // Multiplies the subsampled frames by the square root of the width.
  bool scale_input = false;
  // True leaves padding out of BatchNorm's statistics, with dp::SyncBatchNorm. False uses the stock
  // layer, which counts padding and follows dp::Options::batch_norm. The weights are the same.
  bool masked_batch_norm = true;
};

// The frames that the encoder makes of `frames` input frames.
int64_t encoded_length(const ConformerOptions& options, int64_t frames);

// The encoder of Gulati et al. (2020), with relative positions and no limit on the length. In eval
// mode a row's result depends neither on its padding nor on the other rows. As for any module, one
// thread at a time may train it. Bad options or shapes throw c10::ValueError.
class ConformerEncoderImpl : public torch::nn::Module {
 public:
  explicit ConformerEncoderImpl(const ConformerOptions& options);

  // features: [B, T, bands]; the padding may hold anything, even NaN.
  // lengths: [B] integers from 0 to T, on the CPU or the features' device.
  // Returns [B, T', width], zero in the padding, and its int64 lengths [B] on the same device.
  // Never waits for the device.
  std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& features, const at::Tensor& lengths);

 private:
  int64_t bands_;
  std::shared_ptr<internal::SubsamplingImpl> subsampling_;
  std::shared_ptr<internal::ConformerBlocksImpl> blocks_;
};
TORCH_MODULE(ConformerEncoder);

}  // namespace tutti::asr
