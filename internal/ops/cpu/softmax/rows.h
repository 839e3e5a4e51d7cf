#pragma once

#include <cmath>
#include <cstdint>

#include "tutti/internal/ops/cpu/activation/curves.h"

// The passes of a softmax over one row of `size` floats, at least one. `out` may be an input. An
// exponential is zero if its argument is below `least`.
namespace tutti::ops::cpu {

// The row's largest value, and the sum of exp(value - most). That is NaN if a value is, or if the
// largest is infinite.
struct Exponentials {
  // log(sum(exp(row)))
  float log_total() const { return std::isinf(most) ? most : most + std::log(sum); }

  float most;
  float sum;
};

// Also writes the terms of that sum to `out`, unless it is null.
Exponentials exponentiate(const float* row, int64_t size, float* out = nullptr,
                          float least = kLeastExponent);

// out = (row - shift - more) * scale. A small `more` is not lost in a large `shift`.
void shift_row(const float* row, int64_t size, float shift, float more, float scale, float* out);

// out = exp(row - shift) * scale + base, for a shift of at least the row's largest value. `base`
// may be null.
void scaled_softmax(const float* row, int64_t size, float shift, float scale, const float* base,
                    float* out, float least = kLeastExponent);

// The sum of a * b, or of a alone if b is null.
float sum_row(const float* a, const float* b, int64_t size);

// out = y * (dy - mean) * scale
void softmax_back(const float* y, const float* dy, int64_t size, float mean, float scale,
                  float* out);

}  // namespace tutti::ops::cpu
