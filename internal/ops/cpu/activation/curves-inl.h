// The exponential and the activations of a vector, within a few units in the last place.
// Read once for each Highway target.
#if defined(TUTTI_CURVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_CURVES_INL_H
#undef TUTTI_CURVES_INL_H
#else
#define TUTTI_CURVES_INL_H
#endif

#include "tutti/internal/ops/cpu/activation/curves.h"
#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// By Horner's rule, from the highest power down.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = hn::Set(kD, highest);
  ((sum = hn::MulAdd(sum, x, hn::Set(kD, rest))), ...);
  return sum;
}

// exp(x) = power * (1 + rest), for |x| up to 87.
struct SplitExp {
  Vector power, rest;
};

HWY_INLINE SplitExp split_exp(Vector x) {
  constexpr hn::RebindToUnsigned<decltype(kD)> kBits;
  // Adding it rounds to a whole number, and leaves that number's exponent in the lowest bits.
  const Vector rounder = hn::Set(kD, 0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, hn::Set(kD, 1.442695F), rounder),
               n = hn::Sub(shifted, rounder);
  // The logarithm of 2, in two parts.
  const Vector r =
      hn::NegMulAdd(n, hn::Set(kD, -2.1219444e-4F), hn::NegMulAdd(n, hn::Set(kD, 0.693359375F), x));
  const Vector series =
      polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F);
  return {hn::BitCast(kD, hn::ShiftLeft<23>(hn::BitCast(kBits, shifted))),
          hn::MulAdd(hn::Mul(r, r), series, r)};
}

// For x up to 0. Below `least` it is zero.
HWY_INLINE Vector exp_or_zero(Vector x, float least = kLeastExponent) {
  const auto vanishes = hn::Lt(x, hn::Set(kD, least));
  const SplitExp e = split_exp(hn::IfThenZeroElse(vanishes, x));
  return hn::IfThenZeroElse(vanishes, hn::MulAdd(e.power, e.rest, e.power));
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector one = hn::Set(kD, 1), small = exp_or_zero(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kD)), small, one), hn::Add(one, small));
}

HWY_INLINE Vector tanh_of(Vector x) {
  const Vector twice = hn::Abs(hn::Add(x, x)), most = hn::Set(kD, 20);
  const SplitExp e = split_exp(hn::IfThenElse(hn::Gt(twice, most), most, twice));
  const Vector less_one = hn::MulAdd(e.power, e.rest, hn::Sub(e.power, hn::Set(kD, 1)));
  return hn::CopySignToAbs(hn::Div(less_one, hn::Add(less_one, hn::Set(kD, 2))), x);
}

// SiLU and GELU are x * share(x).
struct Share {
  Vector value, slope;
};

template <Activation kKind>
HWY_INLINE Share share_of(Vector x) {
  const Vector one = hn::Set(kD, 1), square = hn::Mul(x, x);
  if constexpr (kKind == Activation::kGelu) {
    // The normal distribution's tail over its density is fitted to 5e-8, out to where it vanishes.
    const Vector bell = exp_or_zero(hn::Mul(square, hn::Set(kD, -0.5F)), -80);
    const Vector t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(kD, 0.28F), one));
    const Vector tail =
        hn::Mul(hn::Mul(bell, t),
                polynomial(t, 0.0223701777F, -0.0812849955F, 0.0654068247F, 0.0259391206F,
                           0.049667515F, 0.0936439487F, 0.100519788F, 0.112053952F, 0.111683694F));
    return {hn::IfThenElse(hn::Lt(x, hn::Zero(kD)), tail, hn::Sub(one, tail)),
            hn::Mul(bell, hn::Set(kD, 0.39894228F))};
  } else if constexpr (kKind == Activation::kGeluByTanh) {
    constexpr float kLinear = 1.5957691F, kCubic = 0.044715F * kLinear;
    const Vector value = sigmoid(hn::Mul(x, polynomial(square, kCubic, kLinear)));
    return {value,
            hn::Mul(hn::NegMulAdd(value, value, value), polynomial(square, 3 * kCubic, kLinear))};
  } else {
    const Vector value = sigmoid(x);
    return {value, hn::NegMulAdd(value, value, value)};
  }
}

template <Activation kKind>
HWY_INLINE Vector activated(Vector x) {
  // Unlike Max, this keeps a NaN.
  if constexpr (kKind == Activation::kRelu) return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kD)), x);
  if constexpr (kKind == Activation::kSigmoid) return sigmoid(x);
  if constexpr (kKind == Activation::kTanh) return tanh_of(x);
  return hn::Mul(x, share_of<kKind>(x).value);
}

// For SiLU and GELU.
template <Activation kKind>
HWY_INLINE Vector slope_at(Vector x) {
  const Share share = share_of<kKind>(x);
  return hn::MulAdd(x, share.slope, share.value);
}

// Each takes the gradient and the function's value.
HWY_INLINE Vector through_sigmoid(Vector slope, Vector y) {
  return hn::Mul(slope, hn::NegMulAdd(y, y, y));
}
HWY_INLINE Vector through_tanh(Vector slope, Vector y) {
  return hn::Mul(slope, hn::NegMulAdd(y, y, hn::Set(kD, 1)));
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
