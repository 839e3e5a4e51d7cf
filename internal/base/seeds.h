#pragma once

#include <cstdint>

// Derives seeds from seeds, with SplitMix64. Stored runs resume exactly only while these functions
// keep their values.
namespace tutti::base_internal {

inline constexpr uint64_t kSplitMixStep = 0x9E3779B97F4A7C15;

// Nearby inputs give unrelated outputs.
inline uint64_t mix_seed(uint64_t seed) {
  seed += kSplitMixStep;
  seed = (seed ^ (seed >> 30U)) * 0xBF58476D1CE4E5B9;
  seed = (seed ^ (seed >> 27U)) * 0x94D049BB133111EB;
  return seed ^ (seed >> 31U);
}

// The output with that number, from 0, of the generator that starts at `seed`.
inline uint64_t derive_seed(uint64_t seed, uint64_t number) {
  return mix_seed(seed + number * kSplitMixStep);
}

}  // namespace tutti::base_internal
