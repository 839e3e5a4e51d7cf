#pragma once

#include <cstdint>

#include "tutti/internal/ops/stock/vectors/sliding.h"

// Dense 3x3 convolutions with stride 1 by Winograd's F(4x4, 3x3), which takes 36 multiplications
// for a tile of 16 outputs, in place of 144. Its rounding error is a few millionths of the peak.
//
// Both functions return false if a result is not finite. It is then useless, since an infinite
// value has spoilt its whole tile.
namespace tutti::ops::cpu {

// `weight` is [out_channels, channels, 3, 3]. If `reversed`, `shape` is that of the input's
// gradient, and `weight` is still the forward pass's. `bias` may be null.
bool winograd(const Sliding& shape, const float* x, const float* weight, bool reversed,
              const float* bias, float* y, int64_t threads);

bool winograd_weight_gradient(const Sliding& shape, const float* x, const float* dy, float* dweight,
                              int64_t threads);

}  // namespace tutti::ops::cpu
