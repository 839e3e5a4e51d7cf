#pragma once

#include <algorithm>
#include <cstdint>

#include "tutti/internal/ops/geometry.h"

// What the kernels on contiguous images [B, H, W, C] get. Each takes one piece at a time through
// all its stages, while it is in the cache. Threads call them at once and share out the pieces.
namespace tutti::ops::cpu {

// Gradients of parameters are summed over this many pieces, so that threads do not decide the
// order.
constexpr int64_t kPiecesInPart = 8;

struct ImageJob {
  Filter filter;
  Geometry window;
  int64_t images, height, width, channels, out_channels;
  const float* x;
  // Any may be null. `depthwise` is [C, size^2], and `pointwise` [out_channels, C].
  const float *scale, *shift, *depthwise, *pointwise;
  float* y;

  // Of one image's output.
  int64_t pixels() const { return window.outputs(height) * window.outputs(width); }
  // Whether a pixel's output needs no other pixel.
  bool is_pointwise() const {
    return pointwise != nullptr && depthwise == nullptr && window.stride == 1 && window.offset == 0;
  }
  // The pixels of a piece, of which the last may have fewer. A window needs whole images.
  int64_t piece() const {
    if (!is_pointwise()) return pixels();
    return std::clamp<int64_t>((1 << 16) / (channels + out_channels) / 48, 2, 8) * 48;
  }
  int64_t pieces() const { return (images * pixels() + piece() - 1) / piece(); }
  int64_t pixels_of(int64_t number) const {
    return std::min(piece(), images * pixels() - number * piece());
  }
};

struct ImageGradients {
  // The gradient of y is dy + constant + slope * (y - mean). The last three, [out_channels], may
  // all be null.
  const float *dy, *constant, *slope, *mean;
  // The results, of which any may be null. All but dx start at zero and have a row for each part.
  float *dx, *scale, *shift, *depthwise, *pointwise;
};

}  // namespace tutti::ops::cpu
