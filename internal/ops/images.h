#pragma once

#include <ATen/core/Tensor.h>

#include "tutti/internal/ops/fused.h"
#include "tutti/internal/ops/geometry.h"

// Operators on images [B, H, W, C]. BatchNorm costs them no pass of its own: one measures what it
// writes, and the next scales what it reads.
namespace tutti::ops {

struct Measured {
  at::Tensor values;
  // [2, C]: each channel's mean and summed squared deviations. Undefined unless asked for.
  at::Tensor moments;
};

// For values [..., C], with ATen's operators.
Measured measured(const at::Tensor& values, bool measure);

struct Separable {
  // [C, 1, size, size]. For a window of size 1 it may be undefined.
  at::Tensor depthwise;
  // [outputs, C]. It may be undefined if `depthwise` is not.
  at::Tensor pointwise;
  Geometry window;
};

// pointwise(depthwise(relu(x * scale + shift))), padded with zeros. `scale` and `shift` are [C], or
// both undefined.
Measured separable_conv(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift,
                        const Separable& layer, bool measure);

// Multiplies each pixel by `weight` [outputs, C].
Measured pointwise_conv(const at::Tensor& x, const at::Tensor& weight, bool measure);

// Over 3x3 windows, without the padding. `filter` is kMaximum or kAverage.
Measured pool_3x3(const at::Tensor& x, Filter filter, int64_t stride, bool measure);

// The operator behind the last three, for the back ends. Its outputs are the values and, if it
// measures, their moments.
struct ImageFilter {
  // Pooling has only x.
  enum Input { kX, kScale, kShift, kDepthwise, kPointwise };

  Tensors reference(const Tensors& in) const;

  Filter filter;
  Geometry window;
  bool measure;
};

}  // namespace tutti::ops
