#pragma once

#include <cstdint>

// The hash that decides dropout, which every back end must compute alike. It is two rounds of
// MurmurHash3's finaliser on an element's index, with half of the row's key added before the first
// and the other half mixed in between the two.
namespace tutti::ops {

inline constexpr uint32_t kFirstFactor = 0x85EBCA6B;
inline constexpr uint32_t kSecondFactor = 0xC2B2AE35;

// An element is dropped if its hash, as a signed number, is below this.
inline int32_t least_kept_hash(double p) {
  return static_cast<int32_t>(static_cast<int64_t>(p * 0x1p32) + INT32_MIN);
}

}  // namespace tutti::ops
