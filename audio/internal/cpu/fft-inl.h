// An FFT of as many frames as a vector has lanes, one frame in each. Lanes never mix, so the
// butterflies need no shuffles and a frame's result does not depend on its neighbours.

// Highway includes this file once for each instruction set.
#if defined(TUTTI_AUDIO_FFT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_AUDIO_FFT_INL_H_
#undef TUTTI_AUDIO_FFT_INL_H_
#else
#define TUTTI_AUDIO_FFT_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "tutti/audio/internal/cpu/fft_plan.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::audio::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

HWY_INLINE Vector splat(float value) { return hn::Set(Tag(), value); }

struct Complex {
  Vector re;
  Vector im;
};

HWY_INLINE Complex load(const float* from) {
  return {hn::Load(Tag(), from), hn::Load(Tag(), from + kLanes)};
}
HWY_INLINE void store(Complex z, float* to) {
  hn::Store(z.re, Tag(), to);
  hn::Store(z.im, Tag(), to + kLanes);
}
HWY_INLINE Complex add(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
HWY_INLINE Complex sub(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
// a + ib and a - ib
HWY_INLINE Complex add_i(Complex a, Complex b) { return {a.re - b.im, a.im + b.re}; }
HWY_INLINE Complex sub_i(Complex a, Complex b) { return {a.re + b.im, a.im - b.re}; }
HWY_INLINE Complex scaled(float s, Complex a) { return {splat(s) * a.re, splat(s) * a.im}; }
// a + sb
HWY_INLINE Complex add_scaled(Complex a, float s, Complex b) {
  return {hn::MulAdd(splat(s), b.re, a.re), hn::MulAdd(splat(s), b.im, a.im)};
}
HWY_INLINE Complex rotated(Complex a, const float* root) {
  const Vector re = splat(root[0]);
  const Vector im = splat(root[1]);
  return {hn::NegMulAdd(a.im, im, a.re * re), hn::MulAdd(a.re, im, a.im * re)};
}

// The DFTs of 2, 3, 4, 5 and 8 points, in place.

HWY_INLINE void butterfly(Complex (&x)[2]) {
  const Complex difference = sub(x[0], x[1]);
  x[0] = add(x[0], x[1]);
  x[1] = difference;
}

HWY_INLINE void butterfly(Complex (&x)[3]) {
  const Complex sum = add(x[1], x[2]);
  const Complex even = add_scaled(x[0], -0.5F, sum);
  const Complex odd = scaled(0.866025404F, sub(x[1], x[2]));
  x[0] = add(x[0], sum);
  x[1] = sub_i(even, odd);
  x[2] = add_i(even, odd);
}

HWY_INLINE void butterfly(Complex (&x)[4]) {
  const Complex a = add(x[0], x[2]);
  const Complex b = sub(x[0], x[2]);
  const Complex c = add(x[1], x[3]);
  const Complex d = sub(x[1], x[3]);
  x[0] = add(a, c);
  x[1] = sub_i(b, d);
  x[2] = sub(a, c);
  x[3] = add_i(b, d);
}

HWY_INLINE void butterfly(Complex (&x)[5]) {
  // Of one and two fifths of a turn.
  constexpr float kCos1 = 0.309016994F;
  constexpr float kCos2 = -0.809016994F;
  constexpr float kSin1 = 0.951056516F;
  constexpr float kSin2 = 0.587785252F;
  const Complex sum1 = add(x[1], x[4]);
  const Complex sum2 = add(x[2], x[3]);
  const Complex difference1 = sub(x[1], x[4]);
  const Complex difference2 = sub(x[2], x[3]);
  const Complex even1 = add_scaled(add_scaled(x[0], kCos1, sum1), kCos2, sum2);
  const Complex even2 = add_scaled(add_scaled(x[0], kCos2, sum1), kCos1, sum2);
  const Complex odd1 = add_scaled(scaled(kSin1, difference1), kSin2, difference2);
  const Complex odd2 = add_scaled(scaled(kSin2, difference1), -kSin1, difference2);
  x[0] = add(x[0], add(sum1, sum2));
  x[1] = sub_i(even1, odd1);
  x[2] = sub_i(even2, odd2);
  x[3] = add_i(even2, odd2);
  x[4] = add_i(even1, odd1);
}

HWY_INLINE void butterfly(Complex (&x)[8]) {
  constexpr float kRootHalf = 0.707106781F;
  Complex even[4] = {x[0], x[2], x[4], x[6]};
  Complex odd[4] = {x[1], x[3], x[5], x[7]};
  butterfly(even);
  butterfly(odd);
  const Complex first = sub_i(odd[1], odd[1]);
  const Complex third = add_i(odd[3], odd[3]);
  x[0] = add(even[0], odd[0]);
  x[4] = sub(even[0], odd[0]);
  x[1] = add_scaled(even[1], kRootHalf, first);
  x[5] = add_scaled(even[1], -kRootHalf, first);
  x[2] = sub_i(even[2], odd[2]);
  x[6] = add_i(even[2], odd[2]);
  x[3] = add_scaled(even[3], -kRootHalf, third);
  x[7] = add_scaled(even[3], kRootHalf, third);
}

// One butterfly on points that lie `step` floats apart.
template <int kRadix, bool kTwiddled>
HWY_INLINE void combine(float* HWY_RESTRICT points, int64_t step,
                        const float* HWY_RESTRICT twiddles) {
  Complex x[kRadix];
  HWY_UNROLL(8)
  for (int k = 0; k < kRadix; ++k) x[k] = load(points + k * step);
  butterfly(x);
  store(x[0], points);
  HWY_UNROLL(8)
  for (int k = 1; k < kRadix; ++k) {
    store(kTwiddled ? rotated(x[k], twiddles + 2 * (k - 1)) : x[k], points + k * step);
  }
}

template <int kRadix>
HWY_NOINLINE void run_stage(const FftPlan::Stage& stage, float* tile, const float* end) {
  const int64_t stride = stage.stride;
  const int64_t step = stride * 2 * kLanes;
  const float* twiddles = stage.twiddles.data();
  for (float* block = tile; block < end; block += kRadix * step) {
    combine<kRadix, false>(block, step, twiddles);
    for (int64_t j = 1; j < stride; ++j) {
      combine<kRadix, true>(block + j * 2 * kLanes, step, twiddles + j * 2 * (kRadix - 1));
    }
  }
}

HWY_INLINE Vector norm(Vector re, Vector im) { return hn::MulAdd(re, re, im * im); }

// The complex FFT of the size / 2 points in `tile`, in place. plan.position says where they go.
inline void run_stages(const FftPlan& plan, float* tile) {
  const float* end = tile + plan.size * kLanes;
  for (const auto& stage : plan.stages) {
    if (stage.radix == 2) run_stage<2>(stage, tile, end);
    if (stage.radix == 3) run_stage<3>(stage, tile, end);
    if (stage.radix == 4) run_stage<4>(stage, tile, end);
    if (stage.radix == 5) run_stage<5>(stage, tile, end);
    if (stage.radix == 8) run_stage<8>(stage, tile, end);
  }
}

// Overwrites `tile`, [size, kLanes], and calls visit(k, 2 X[k], conj(2 X[size / 2 - k])) for the
// spectrum X of its frames, with k from 0 to size / 4.
template <typename Visit>
HWY_INLINE void for_doubled_bins(const FftPlan& plan, float* tile, const Visit& visit) {
  run_stages(plan, tile);
  // Even samples went in as real parts and odd ones as imaginary parts. Bins k and points - k
  // together give the spectra of both.
  const int64_t points = plan.size / 2;
  const int32_t* position = plan.position.data();
  const float* rotations = plan.rotations.data();
  for (int64_t k = 0; k <= points / 2; ++k) {
    const Complex a = load(tile + position[k] * 2 * kLanes);
    const Complex b = load(tile + position[points - k] * 2 * kLanes);
    const Complex even = {a.re + b.re, a.im - b.im};
    const Complex odd = rotated({a.im + b.im, b.re - a.re}, rotations + 2 * k);
    visit(k, add(even, odd), sub(even, odd));
  }
}

// Overwrites `tile`, and writes |2 X|^2 of its frames to [size / 2 + 1, kLanes].
inline void doubled_power_spectrum(const FftPlan& plan, float* HWY_RESTRICT tile,
                                   float* HWY_RESTRICT power) {
  const int64_t points = plan.size / 2;
  for_doubled_bins(plan, tile, [&](int64_t k, Complex low, Complex high) HWY_ATTR {
    hn::Store(norm(low.re, low.im), Tag(), power + k * kLanes);
    hn::Store(norm(high.re, high.im), Tag(), power + (points - k) * kLanes);
  });
}

// The way back: writes a pair of bins, given as above, to `tile`, [size + 2, kLanes]. After
// run_stages(), point n of it holds the samples 2 n and 2 n + 1, times the size.
HWY_INLINE void store_for_inverse(const FftPlan& plan, int64_t k, Complex low, Complex high,
                                  float* tile) {
  const float back[2] = {plan.rotations[2 * k], -plan.rotations[2 * k + 1]};
  const Complex even = add(low, high);
  const Complex odd = rotated(sub(low, high), back);
  // An FFT of the points in reverse order is their inverse FFT.
  store(add_i(even, odd), tile + (plan.size / 2 - k) * 2 * kLanes);
  store({even.re + odd.im, odd.re - even.im}, tile + k * 2 * kLanes);
}

}  // namespace tutti::audio::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
