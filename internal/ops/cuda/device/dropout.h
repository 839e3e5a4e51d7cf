#pragma once

#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"
#include "tutti/internal/ops/dropout_hash.h"

namespace tutti::ops::cuda {

// base + scale * dropout(silu(x)) or, given `dy`, the gradient of x. A thread takes one run of
// the rows that start at the element `first`.
struct DropRows {
  // The keys travel as arguments, which spares a copy to the device.
  static constexpr int kMostRows = 256;

  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const Run run(thread, row_size);
    if (run.row >= rows) return;
    const int64_t i = first + run.first;
    const Values input = silu || !dy ? x.load(i, run.count) : Values{};
    const Values before = base ? base.load(i, run.count) : Values{};
    Values values = dy ? dy.load(i, run.count) : input;
    for (int j = 0; j < kRun; ++j) {
      if (silu) {
        const float gate = sigmoid(input[j]);
        values[j] *= dy ? gate * (1 + input[j] * (1 - gate)) : gate;
      }
      const bool is_dropped = least > INT32_MIN && hash(keys[run.row], run.column + j) < least;
      values[j] = before[j] + (is_dropped ? 0 : values[j] * scale);
    }
    out.store(i, run.count, values);
  }

  TUTTI_DEVICE static int32_t hash(uint64_t key, int64_t column) {
    auto bits = static_cast<uint32_t>(key + column);
    bits = ((bits ^ bits >> 16U) * kFirstFactor) ^ static_cast<uint32_t>(key >> 32U);
    return static_cast<int32_t>((bits ^ bits >> 13U) * kSecondFactor);
  }

  Floats x, base, dy, out;
  int64_t first, rows, row_size;
  // The least hash that is kept.
  int32_t least;
  float scale;
  bool silu;
  uint64_t keys[kMostRows];
};
TUTTI_KERNEL(DropRows);

}  // namespace tutti::ops::cuda
