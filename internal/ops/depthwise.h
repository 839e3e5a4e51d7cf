#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "tutti/internal/ops/fused.h"

namespace tutti::ops {

// A depthwise convolution over the frames of x, [B, T, channels], with at::conv1d's weight,
// [channels, 1, taps]. The result has x's shape: an even kernel sees one frame more ahead than
// behind. For float32 on the CPU it is vectorised across the channels. Differentiable any number of
// times.
at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight);

// depthwise_conv1d of GLU(x), which counts as zero in the padding. x is [B, T, 2 * channels], and
// `padding` is bool [B, T].
at::Tensor gated_depthwise_conv1d(const at::Tensor& x, const at::Tensor& padding,
                                  const at::Tensor& weight);

// The operator behind that, for the back ends.
struct GatedDepthwise {
  enum Input { kX, kWeight };

  Tensors reference(const Tensors& in) const;

  at::Tensor padding;  // Contiguous.
};

// What a back end of depthwise_conv1d provides, for any strides. `taps` is [taps, channels], and
// the tap `centre` lies on the output's own frame. The gradients of each function are made of both.
struct DepthwiseKernel {
  at::Tensor (*convolve)(const at::Tensor& x, const at::Tensor& taps, int64_t centre);
  // The gradient of that many taps, from the gradient of the result.
  at::Tensor (*correlate)(const at::Tensor& x, const at::Tensor& gradient, int64_t taps,
                          int64_t centre);
};

}  // namespace tutti::ops
