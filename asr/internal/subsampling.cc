#include "tutti/asr/internal/subsampling.h"

#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

#include "tutti/asr/internal/padding.h"

namespace tutti::asr::internal {
namespace {

namespace nn = torch::nn;

// One convolution makes (T + length_offset) / 2 frames of T.
int64_t length_offset(Subsampling kind) { return kind == Subsampling::kPadded ? 1 : -1; }

}  // namespace

int64_t subsampled_length(Subsampling kind, int64_t frames) {
  const auto halve = [&](int64_t n) { return std::max<int64_t>(n + length_offset(kind), 0) / 2; };
  return halve(halve(frames));
}

SubsamplingImpl::SubsamplingImpl(const ConformerOptions& options) : kind_(options.subsampling) {
  const int64_t channels = options.subsampling_channels;
  const auto convolution = [&](int64_t inputs) {
    const int64_t padding = kind_ == Subsampling::kPadded ? 1 : 0;
    return nn::Conv2d(nn::Conv2dOptions(inputs, channels, 3).stride(2).padding(padding));
  };
  first_ = register_module("first", convolution(1));
  second_ = register_module("second", convolution(channels));
  projection_ = register_module(
      "projection", nn::Linear(channels * subsampled_length(kind_, options.bands), options.width));
  dropout_ = register_module("dropout", nn::Dropout(options.dropout));
}

std::tuple<at::Tensor, at::Tensor> SubsamplingImpl::forward(const at::Tensor& features,
                                                            at::Tensor lengths) {
  at::Tensor x = features.unsqueeze(1);  // [B, channels, T, bands]
  // A convolution refuses an input that gives no frame at all.
  const int64_t shortest = kind_ == Subsampling::kPadded ? 1 : 7;
  if (x.size(2) < shortest) x = at::constant_pad_nd(x, {0, 0, 0, shortest - x.size(2)});
  for (nn::Conv2d* convolution : {&first_, &second_}) {
    const at::Tensor padding = padding_mask(lengths, x.size(2)).unsqueeze(1).unsqueeze(3);
    x = (*convolution)(x.masked_fill(padding, 0)).relu_();
    lengths = (lengths + length_offset(kind_)).clamp_min(0).div(2, "floor");
  }
  return {dropout_(projection_(x.transpose(1, 2).flatten(2))), lengths};
}

}  // namespace tutti::asr::internal
