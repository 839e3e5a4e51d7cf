#include "tutti/asr/internal/encoder/subsampling.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/thnn_conv2d.h>

#include <cmath>
#include <string>

#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/internal/ops/dropout.h"

namespace tutti::asr::internal {
namespace {

namespace nn = torch::nn;

// oneDNN compiles and keeps a kernel for each shape, and nearly every batch of speech has a new
// one.
at::Tensor convolve(nn::Conv2d& layer, const at::Tensor& x) {
  const auto& options = layer->options;
  if (!x.is_cpu() || options.groups() > 1 || at::autocast::is_autocast_enabled(at::kCPU)) {
    return layer(x);
  }
  return at::thnn_conv2d(x, layer->weight, options.kernel_size(), layer->bias, options.stride(),
                         std::get<torch::ExpandingArray<2>>(options.padding()));
}

}  // namespace

SubsamplingImpl::SubsamplingImpl(const ConformerOptions& options) : options_(options) {
  const int64_t channels = options.subsampling_channels;
  for (int64_t factor = 1; factor < options.subsampling_factor; factor *= 2) {
    const std::string number = std::to_string(stages_.size());
    const bool depthwise = options.subsampling == Subsampling::kDepthwise && factor > 1;
    Stage& stage = stages_.emplace_back();
    stage.strided = register_module(
        "strided" + number, nn::Conv2d(nn::Conv2dOptions(factor == 1 ? 1 : channels, channels, 3)
                                           .stride(2)
                                           .padding(length_offset(options.subsampling) > 0 ? 1 : 0)
                                           .groups(depthwise ? channels : 1)));
    if (depthwise) {
      stage.pointwise = register_module("pointwise" + number, nn::Conv2d(channels, channels, 1));
    }
  }
  projection_ = register_module(
      "projection", Linear(channels * encoded_length(options, options.bands), options.width));
}

std::tuple<at::Tensor, at::Tensor> SubsamplingImpl::forward(const at::Tensor& features,
                                                            at::Tensor lengths) {
  const int64_t offset = length_offset(options_.subsampling);
  at::Tensor x = features.unsqueeze(1);  // [B, channels, T, bands]
  // A convolution refuses an input that gives no frame at all.
  const int64_t shortest = offset > 0 ? 1 : 2 * options_.subsampling_factor - 1;
  if (x.size(2) < shortest) x = at::constant_pad_nd(x, {0, 0, 0, shortest - x.size(2)});
  for (Stage& stage : stages_) {
    // Unpadded, no valid frame sees the padding, so it only has to be finite.
    if (offset > 0 || &stage == stages_.data()) {
      x = x.masked_fill(padding_mask(lengths, x.size(2)).unsqueeze(1).unsqueeze(3), 0);
    }
    x = convolve(stage.strided, x);
    if (stage.pointwise) x = stage.pointwise(x);
    x = x.relu_();
    lengths = (lengths + offset).clamp_min(0).div(2, "floor");
  }
  x = projection_(x.transpose(1, 2).flatten(2));
  if (options_.scale_input) x = x * std::sqrt(options_.width);
  return {ops::counter_dropout(x, is_training() ? options_.dropout : 0), lengths};
}

}  // namespace tutti::asr::internal

namespace tutti::asr {

int64_t encoded_length(const ConformerOptions& options, int64_t frames) {
  for (int64_t factor = options.subsampling_factor; factor > 1; factor /= 2) {
    frames = std::max<int64_t>(frames + internal::length_offset(options.subsampling), 0) / 2;
  }
  return frames;
}

}  // namespace tutti::asr
