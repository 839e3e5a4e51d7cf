#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace tutti::ops {

// A depthwise convolution over the frames of x, [B, T, channels], with at::conv1d's weight,
// [channels, 1, taps]. The result has x's shape: an even kernel sees one frame more ahead than
// behind. For float32 on the CPU it is vectorised across the channels. Differentiable any number of
// times.
at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight);

// What a back end provides, for any strides. `taps` is [taps, channels], and the tap `centre` lies
// on the output's own frame. The gradients of each function are made of both.
struct DepthwiseKernel {
  at::Tensor (*convolve)(const at::Tensor& x, const at::Tensor& taps, int64_t centre);
  // The gradient of that many taps, from the gradient of the result.
  at::Tensor (*correlate)(const at::Tensor& x, const at::Tensor& gradient, int64_t taps,
                          int64_t centre);
};

}  // namespace tutti::ops
