#pragma once

#include <cstdint>

#include "tutti/internal/ops/cpu/convolution/sliding.h"

// Dense convolutions straight from their definition, so each result is a sum of its own terms and
// of no others. A tile of pixels is padded in the cache, and its windows are read in place.
namespace tutti::ops::cpu {

// Whether the tiles stay small. Both functions need that.
bool has_small_tiles(const Sliding& shape);

// `weight` is [out_channels, channels, taps]. If `transposed`, `from` is like the convolution's
// output and `to` like its input. `bias` may be null. The results do not depend on the threads.
void dense(const Sliding& shape, bool transposed, const float* from, const float* weight,
           const float* bias, float* to, int64_t threads);

void dense_weight_gradient(const Sliding& shape, const float* x, const float* dy, float* dweight,
                           int64_t threads);

}  // namespace tutti::ops::cpu
