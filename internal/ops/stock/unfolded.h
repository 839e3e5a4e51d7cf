#pragma once

#include "tutti/internal/ops/stock/vectors/sliding.h"

// Dense convolutions as one matrix product for each image. The windows are first copied into the
// columns of a matrix, unless the convolution is pointwise and the image is that matrix already.
namespace tutti::ops::stock {

// `weight` is [out_channels, channels * taps]. `bias` may be null.
void unfolded(const cpu::Sliding& shape, const float* x, const float* weight, const float* bias,
              float* y);

void unfolded_input_gradient(const cpu::Sliding& shape, const float* dy, const float* weight,
                             float* dx);

void unfolded_weight_gradient(const cpu::Sliding& shape, const float* x, const float* dy,
                              float* dweight);

}  // namespace tutti::ops::stock
