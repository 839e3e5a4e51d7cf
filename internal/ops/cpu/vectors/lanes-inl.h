// What the vectorised files share. Like Highway's own headers, it is read once for each target.
#if defined(TUTTI_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_LANES_INL_H
#undef TUTTI_LANES_INL_H
#else
#define TUTTI_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kD;
constexpr int64_t kLanes = hn::MaxLanes(kD);
using Vector = hn::Vec<decltype(kD)>;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The first `left` numbers, or a whole vector if there are more. The rest is zero.
HWY_INLINE Vector load(const float* from, int64_t left) {
  return HWY_LIKELY(left >= kLanes) ? hn::LoadU(kD, from) : hn::LoadN(kD, from, left);
}

HWY_INLINE void store(Vector values, float* to, int64_t left) {
  if (HWY_LIKELY(left >= kLanes)) return hn::StoreU(values, kD, to);
  hn::StoreN(values, kD, to, left);
}

HWY_INLINE void add_to(Vector values, float* to, int64_t left) {
  store(hn::Add(values, load(to, left)), to, left);
}

// Calls `work(i, left)` for each vector of an array. All but a last partial one have a `left` that
// the compiler knows.
template <class Work>
HWY_INLINE void for_vectors(int64_t size, const Work& work) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) work(i, kLanes);
  if (i < size) work(i, size - i);
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
