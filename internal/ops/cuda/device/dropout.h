#pragma once

#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"
#include "tutti/internal/ops/dropout_hash.h"

namespace tutti::ops::cuda {

// base + scale * dropout(silu(x)) or, given `dy`, the gradient of x. A thread takes one element of
// the rows that start at the element `first`.
struct DropRows {
  // The keys travel as arguments, which spares a copy to the device.
  static constexpr int kMostRows = 256;

  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t place = thread.in_grid(), i = first + place;
    if (place >= rows * row_size) return;
    float value = dy ? dy[i] : x[i];
    if (silu) {
      const float input = x[i], gate = sigmoid(input);
      value *= dy ? gate * (1 + input * (1 - gate)) : gate;
    }
    value = least > INT32_MIN && hash(place) < least ? 0 : value * scale;
    out.set(i, base ? base[i] + value : value);
  }

  TUTTI_DEVICE int32_t hash(int64_t place) const {
    const uint64_t key = keys[place / row_size];
    auto bits = static_cast<uint32_t>(key + place % row_size);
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
