#pragma once

#include <ATen/core/Tensor.h>

#include "tutti/internal/ops/fused.h"

namespace tutti::ops {

// A depthwise convolution over the frames of GLU(x), which counts as zero in the padding. x is
// [B, T, 2 * channels], `padding` is bool [B, T], and the weight is at::conv1d's, [channels, 1,
// taps]. The result is [B, T, channels]: an even kernel sees one frame more ahead than behind.
at::Tensor gated_depthwise_conv1d(const at::Tensor& x, const at::Tensor& padding,
                                  const at::Tensor& weight);

// The operator behind that, for the back ends.
struct GatedDepthwise {
  enum Input { kX, kWeight };

  Tensors reference(const Tensors& in) const;

  at::Tensor padding;  // Contiguous.
};

}  // namespace tutti::ops
