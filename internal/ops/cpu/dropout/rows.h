#pragma once

#include <cstdint>

#include "tutti/internal/ops/dropout_hash.h"

// Vectorised dropout of one row. It computes the mask from the key in both passes, and stores none.
namespace tutti::ops::cpu {

struct DroppedRow {
  int64_t size;
  uint64_t key;
  // The least hash that is kept. INT32_MIN keeps everything.
  int32_t least;
  float scale;
  bool silu;
  // Whether a dropped infinity or NaN gives NaN, as a product with zero does.
  bool keeps_nan = false;
};

// out = base + scale * kept(x or silu(x)). `base` may be null.
void drop_row(const DroppedRow& row, const float* x, const float* base, float* out);
void drop_row_back(const DroppedRow& row, const float* x, const float* dy, float* dx);

}  // namespace tutti::ops::cpu
