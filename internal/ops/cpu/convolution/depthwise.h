#pragma once

#include <cstdint>

#include "tutti/internal/ops/cpu/convolution/sliding.h"

// Windows that stay within a channel. A vector of channels of one image is rearranged, filtered and
// put back while it is in the cache. The results do not depend on the number of threads. All
// need has_small_planes().
namespace tutti::ops::cpu {

// `weight` is [channels, taps]. `bias` may be null.
void depthwise(const Sliding& shape, const float* x, const float* weight, const float* bias,
               float* y);

void depthwise_input_gradient(const Sliding& shape, const float* dy, const float* weight,
                              float* dx);

void depthwise_weight_gradient(const Sliding& shape, const float* x, const float* dy,
                               float* dweight);

// As LibTorch's: the first of equal values wins, and NaN beats any number. There is no dilation,
// and the channels are not last.
void max_pool(const Sliding& shape, const float* x, float* y, int64_t* indices);

}  // namespace tutti::ops::cpu
