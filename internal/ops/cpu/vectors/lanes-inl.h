// What the vectorised files share. Like Highway's own headers, it is read once for each target.
#if defined(TUTTI_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_LANES_INL_H
#undef TUTTI_LANES_INL_H
#else
#define TUTTI_LANES_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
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

// For x up to 0. It stops well above the denormals, which are slow to compute with.
HWY_INLINE Vector exp_or_zero(Vector x) {
  const Vector least = hn::Set(kD, -60);
  return hn::IfThenZeroElse(hn::Lt(x, least), hn::Exp(kD, hn::Max(x, least)));
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector one = hn::Set(kD, 1);
  const Vector small = exp_or_zero(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kD)), small, one), hn::Add(one, small));
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
