#pragma once

#include <cstdint>

// LayerNorm of contiguous rows.
namespace tutti::ops::cpu {

struct NormalizedRows {
  int64_t rows;
  int64_t width;
  const float* x;
  // [width], or null.
  const float* weight;
  // [rows]: the mean and the inverse deviation, which the forward pass writes.
  float* means;
  float* inverses;
};

void normalize_rows(const NormalizedRows& rows, const float* bias, float eps, float* y);

// `dx` may be null. Adds the gradients of the weight and the bias to `sums`, [2, width].
void normalize_rows_back(const NormalizedRows& rows, const float* dy, float* dx, float* sums);

}  // namespace tutti::ops::cpu
