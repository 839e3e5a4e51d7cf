#pragma once

#include "tutti/internal/ops/cpu/convolution/sliding.h"

// Convolutions with one tap and no stride, as matrix products. The arguments are those of dense.h.
namespace tutti::ops::cpu {

void pointwise(const Sliding& shape, bool transposed, const float* from, const float* weight,
               const float* bias, float* to);

void pointwise_weight_gradient(const Sliding& shape, const float* x, const float* dy,
                               float* dweight);

}  // namespace tutti::ops::cpu
