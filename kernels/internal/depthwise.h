#pragma once

#include <ATen/core/Tensor.h>

namespace tutti::kernels::internal {

// A depthwise convolution over the frames of x, [B, T, channels], with at::conv1d's weight,
// [channels, 1, taps]. The result has x's shape: an even kernel sees one frame more ahead than
// behind. For float32 on the CPU it is vectorised across the channels. Differentiable any number of
// times.
at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight);

}  // namespace tutti::kernels::internal
