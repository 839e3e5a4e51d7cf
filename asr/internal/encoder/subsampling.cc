#include "tutti/asr/internal/encoder/subsampling.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/internal/ops/convolution.h"
#include "tutti/internal/ops/dropout.h"

namespace tutti::asr::internal {
namespace {

namespace nn = torch::nn;

// For images [B, H, W, C].
at::Tensor apply_layer(const nn::Conv2d& layer, const at::Tensor& x) {
  const auto& options = layer->options;
  const ops::Convolution op{
      .stride = options.stride()->front(),
      .padding = std::get<torch::ExpandingArray<2>>(options.padding())->front(),
      .groups = options.groups()};
  return ops::run_fused(op, {x, layer->weight, layer->bias})[0];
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

at::Tensor SubsamplingImpl::convolve(const at::Tensor& features, at::Tensor& lengths) {
  const int64_t offset = length_offset(options_.subsampling);
  at::Tensor x = features.unsqueeze(3);  // [B, T, bands, channels]
  for (const Stage& stage : stages_) {
    // Unpadded, no valid frame sees the padding, so it only has to be finite.
    if (lengths.defined() && (offset > 0 || &stage == stages_.data())) {
      x = x.masked_fill(padding_mask(lengths, x.size(1)).unsqueeze(2).unsqueeze(3), 0);
    }
    x = apply_layer(stage.strided, x);
    if (stage.pointwise) x = apply_layer(stage.pointwise, x);
    x = x.relu_();
    if (lengths.defined()) lengths = (lengths + offset).clamp_min(0).div(2, "floor");
  }
  return x.mT().flatten(2);
}

at::Tensor SubsamplingImpl::project(const at::Tensor& x) {
  const at::Tensor y =
      options_.scale_input ? projection_(x) * std::sqrt(options_.width) : projection_(x);
  return ops::counter_dropout(y, is_training() ? options_.dropout : 0);
}

std::tuple<at::Tensor, at::Tensor> SubsamplingImpl::forward(const at::Tensor& features,
                                                            at::Tensor lengths) {
  // A convolution refuses an input that gives no frame at all.
  const int64_t shortest = length_offset(options_.subsampling) > 0
                               ? 1
                               : 2 * options_.subsampling_factor - 1,
                missing = shortest - features.size(1);
  const at::Tensor x =
      convolve(missing > 0 ? at::constant_pad_nd(features, {0, 0, 0, missing}) : features, lengths);
  return {project(x), lengths};
}

// The first stage's result would be by far the model's largest tensor, so the clip goes in parts.
// Each has a spare frame on both sides, which alone sees where the part was cut.
at::Tensor SubsamplingImpl::forward_clip(const at::Tensor& features) {
  constexpr int64_t kFramesInPart = 16;
  const int64_t factor = options_.subsampling_factor,
                frames = encoded_length(options_, features.size(0));
  std::vector<at::Tensor> parts;
  for (int64_t first = 0; first < frames; first += kFramesInPart) {
    const int64_t count = std::min(kFramesInPart, frames - first), spare = first > 0 ? 1 : 0;
    at::Tensor no_lengths;
    parts.push_back(
        convolve(
            features.slice(0, (first - spare) * factor, (first + count + 1) * factor).unsqueeze(0),
            no_lengths)[0]
            .narrow(0, spare, count));
  }
  return project(at::cat(parts));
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
