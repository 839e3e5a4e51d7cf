// The inner loop of depthwise convolutions. Read once for each Highway target.
#if defined(TUTTI_CORRELATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_CORRELATE_INL_H
#undef TUTTI_CORRELATE_INL_H
#else
#define TUTTI_CORRELATE_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

using Offsets = std::vector<int32_t>;

// Calls `take(i, sum over j of plane[outer[i] + inner[j]] * factors[j * stride])`. With pixels
// outside and taps inside it convolves; the other way round it gives the taps' gradients.
template <int64_t kBlock, class Take>
HWY_INLINE void correlate(const float* plane, const Offsets& outer, std::span<const int32_t> inner,
                          const float* factors, int64_t stride, const Take& take) {
  const auto count = static_cast<int64_t>(outer.size());
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector sums[kBlock];
    const float* sources[kBlock];
    HWY_UNROLL(9)
    for (int64_t i = 0; i < kBlock; ++i) {
      sums[i] = hn::Zero(kD);
      sources[i] = plane + outer[std::min(first + i, count - 1)];
    }
    const float* factor = factors;
    for (const int64_t offset : inner) {
      const Vector weight = hn::Load(kD, factor);
      factor += stride;
      HWY_UNROLL(9)
      for (int64_t i = 0; i < kBlock; ++i) {
        sums[i] = hn::MulAdd(hn::Load(kD, sources[i] + offset), weight, sums[i]);
      }
    }
    HWY_UNROLL(9)
    for (int64_t i = 0; i < kBlock; ++i) {
      if (HWY_LIKELY(first + i < count)) take(first + i, sums[i]);
    }
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
