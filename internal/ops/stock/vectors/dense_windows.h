#pragma once

#include <cstdint>

#include "tutti/internal/ops/stock/vectors/sliding.h"

// Dense convolutions straight from their definition, so each result is a sum of its own terms and
// of no others. A tile of pixels is padded in the cache, and its windows are read in place.
namespace tutti::ops::cpu {

// Whether a tile stays small. Both functions need that.
inline bool has_small_tiles(const Sliding& s) {
  const auto fits = [](const Axis& axis) { return axis.stride <= 2 && axis.reach() <= 16; };
  return fits(s.rows) && fits(s.columns) && s.columns.padded() <= 1024 && s.channels <= 1024;
}

// `weight` is [out_channels, channels, taps]. If `reversed`, `shape` is that of the input's
// gradient, and `weight` is still the forward pass's. `bias` may be null. The results depend
// neither on the threads nor on the other images.
void dense(const Sliding& shape, const float* x, const float* weight, bool reversed,
           const float* bias, float* y, int64_t threads);

void dense_weight_gradient(const Sliding& shape, const float* x, const float* dy, float* dweight,
                           int64_t threads);

}  // namespace tutti::ops::cpu
