#pragma once

#include <cstdint>

namespace tutti::kernels::internal {

// An element is dropped if its hash, as a signed number, is below `least`. The hash is two rounds
// of MurmurHash3's finaliser, with half of the key in the counter and half between the rounds.
inline constexpr uint32_t kFirstFactor = 0x85EBCA6B;
inline constexpr uint32_t kSecondFactor = 0xC2B2AE35;

struct DroppedRow {
  int64_t size;
  uint64_t key;
  // INT32_MIN keeps everything.
  int32_t least;
  float scale;
  bool silu;
};

// out = base + scale * kept(x or silu(x)). `base` may be null.
void drop_row(const DroppedRow& row, const float* x, const float* base, float* out);
void drop_row_back(const DroppedRow& row, const float* x, const float* dy, float* dx);

}  // namespace tutti::kernels::internal
