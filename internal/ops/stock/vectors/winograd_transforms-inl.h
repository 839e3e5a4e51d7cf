// The transforms of F(4x4, 3x3), on vectors of channels. Read once for each Highway target.
#if defined(TUTTI_WINOGRAD_TRANSFORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_WINOGRAD_TRANSFORMS_INL_H
#undef TUTTI_WINOGRAD_TRANSFORMS_INL_H
#else
#define TUTTI_WINOGRAD_TRANSFORMS_INL_H
#endif

#include <array>
#include <cstddef>
#include <cstdint>

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// The polynomials are evaluated at 0, kNear, -kNear, kFar, -kFar and infinity. These points lose
// less to rounding than the usual 1 and 2.
constexpr float kNear = 0.625F, kFar = 1.5F;
constexpr float kNear2 = kNear * kNear, kFar2 = kFar * kFar;
// The denominators of Lagrange's polynomials.
constexpr float kOverZero = 1 / (kNear2 * kFar2);
constexpr float kOverNear = 1 / (2 * kNear2 * (kNear2 - kFar2));
constexpr float kOverFar = 1 / (2 * kFar2 * (kFar2 - kNear2));

template <size_t kSize>
using Line = std::array<Vector, kSize>;

HWY_INLINE Vector times(float factor, Vector v) { return hn::Mul(hn::Set(kD, factor), v); }
HWY_INLINE Vector times_plus(float factor, Vector v, Vector base) {
  return hn::MulAdd(hn::Set(kD, factor), v, base);
}

HWY_INLINE Line<6> from_inputs(const Line<6>& d) {
  const Vector even_near = times_plus(-kFar2, d[2], d[4]),
               odd_near = times_plus(-kFar2, d[1], d[3]);
  const Vector even_far = times_plus(-kNear2, d[2], d[4]),
               odd_far = times_plus(-kNear2, d[1], d[3]);
  return {times_plus(kNear2 * kFar2, d[0], times_plus(-kNear2 - kFar2, d[2], d[4])),
          times_plus(kNear, odd_near, even_near),
          times_plus(-kNear, odd_near, even_near),
          times_plus(kFar, odd_far, even_far),
          times_plus(-kFar, odd_far, even_far),
          times_plus(kNear2 * kFar2, d[1], times_plus(-kNear2 - kFar2, d[3], d[5]))};
}

HWY_INLINE Line<6> from_taps(const Line<3>& g) {
  const Vector near = times(kOverNear, times_plus(kNear2, g[2], g[0]));
  const Vector far = times(kOverFar, times_plus(kFar2, g[2], g[0]));
  return {times(kOverZero, g[0]),
          times_plus(kOverNear * kNear, g[1], near),
          times_plus(-kOverNear * kNear, g[1], near),
          times_plus(kOverFar * kFar, g[1], far),
          times_plus(-kOverFar * kFar, g[1], far),
          g[2]};
}

HWY_INLINE Line<4> to_outputs(const Line<6>& m) {
  const Vector even_near = hn::Add(m[1], m[2]), odd_near = hn::Sub(m[1], m[2]);
  const Vector even_far = hn::Add(m[3], m[4]), odd_far = hn::Sub(m[3], m[4]);
  return {hn::Add(m[0], hn::Add(even_near, even_far)),
          times_plus(kNear, odd_near, times(kFar, odd_far)),
          times_plus(kNear2, even_near, times(kFar2, even_far)),
          times_plus(kNear2 * kNear, odd_near, times_plus(kFar2 * kFar, odd_far, m[5]))};
}

// The transpose of to_outputs.
HWY_INLINE Line<6> from_outputs(const Line<4>& y) {
  const Vector even_near = times_plus(kNear2, y[2], y[0]),
               odd_near = times_plus(kNear2, y[3], y[1]);
  const Vector even_far = times_plus(kFar2, y[2], y[0]), odd_far = times_plus(kFar2, y[3], y[1]);
  return {y[0],
          times_plus(kNear, odd_near, even_near),
          times_plus(-kNear, odd_near, even_near),
          times_plus(kFar, odd_far, even_far),
          times_plus(-kFar, odd_far, even_far),
          y[3]};
}

// The transpose of from_taps.
HWY_INLINE Line<3> to_taps(const Line<6>& u) {
  const Vector near = times(kOverNear, hn::Add(u[1], u[2]));
  const Vector far = times(kOverFar, hn::Add(u[3], u[4]));
  return {times_plus(kOverZero, u[0], hn::Add(near, far)),
          times_plus(kOverNear * kNear, hn::Sub(u[1], u[2]),
                     times(kOverFar * kFar, hn::Sub(u[3], u[4]))),
          times_plus(kNear2, near, times_plus(kFar2, far, u[5]))};
}

// A square of vectors in memory.
struct Square {
  float* values;
  int64_t row_stride;
  int64_t column_stride;
};

// Applies one of the transforms to a square's columns, and then to its rows.
template <size_t kIn, size_t kOut, Line<kOut> (*kTransform)(const Line<kIn>&)>
HWY_INLINE void transform(const Square from, const Square to) {
  HWY_ALIGN float half[kOut][kIn][kLanes];
  Line<kIn> line;
  for (size_t j = 0; j < kIn; ++j) {
    const float* column = from.values + static_cast<int64_t>(j) * from.column_stride;
    HWY_UNROLL(6)
    for (size_t i = 0; i < kIn; ++i)
      line[i] = hn::Load(kD, column + static_cast<int64_t>(i) * from.row_stride);
    const Line<kOut> result = kTransform(line);
    HWY_UNROLL(6)
    for (size_t i = 0; i < kOut; ++i) hn::Store(result[i], kD, half[i][j]);
  }
  for (size_t i = 0; i < kOut; ++i) {
    HWY_UNROLL(6)
    for (size_t j = 0; j < kIn; ++j) line[j] = hn::Load(kD, half[i][j]);
    const Line<kOut> result = kTransform(line);
    float* row = to.values + static_cast<int64_t>(i) * to.row_stride;
    HWY_UNROLL(6)
    for (size_t j = 0; j < kOut; ++j)
      hn::Store(result[j], kD, row + static_cast<int64_t>(j) * to.column_stride);
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
