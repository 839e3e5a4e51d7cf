// The moments of values [pixels, channels], and their gradient. Read once for each Highway target.
#if defined(TUTTI_MOMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_MOMENTS_INL_H
#undef TUTTI_MOMENTS_INL_H
#else
#define TUTTI_MOMENTS_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "tutti/internal/ops/cpu/images/job.h"
#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// One vector of channels, summed around `centres`. Returns false if one lies so far from its mean
// that the squares have lost digits.
inline bool measure_around(const float* centres, const float* y, int64_t pixels, int64_t channels,
                           int64_t left, float* moments) {
  const Vector centre = load(centres, left);
  Vector sum = hn::Zero(kD), all = hn::Zero(kD);
  // In short runs, since the rounding of one long sum of like values adds up.
  constexpr int64_t kRun = 16;
  for (int64_t first = 0; first < pixels; first += kRun) {
    Vector run = hn::Zero(kD), squares = hn::Zero(kD);
    for (int64_t n = first; n < std::min(first + kRun, pixels); ++n) {
      const Vector x = hn::Sub(load(y + n * channels, left), centre);
      run = hn::Add(run, x);
      squares = hn::MulAdd(x, x, squares);
    }
    sum = hn::Add(sum, run);
    all = hn::Add(all, squares);
  }
  const Vector drift = hn::Div(sum, hn::Set(kD, pixels)), spread = hn::NegMulAdd(drift, sum, all);
  store(hn::Add(centre, drift), moments, left);
  store(spread, moments + channels, left);
  return hn::AllFalse(kD, hn::Gt(all, hn::Mul(spread, hn::Set(kD, 8))));
}

inline void measure(const float* y, int64_t pixels, int64_t channels, float* moments) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    // Any value is a good centre, unless it is an outlier. Then the mean that it gave is one.
    if (!measure_around(y + pixels / 3 * channels + c, y + c, pixels, channels, channels - c,
                        moments + c))
      measure_around(moments + c, y + c, pixels, channels, channels - c, moments + c);
  }
}

// Writes the gradient of `count` pixels of the output, from `first` on, with the share that comes
// through the moments. Its rows lie `stride` apart.
inline void whole_gradient(const ImageJob& job, const ImageGradients& g, int64_t first,
                           int64_t count, float* to, int64_t stride) {
  const int64_t channels = job.out_channels;
  const float *y = job.y + first * channels, *dy = g.dy + first * channels;
  const float *slope = g.slope, *constant = g.constant, *mean = g.mean;
  for (int64_t n = 0; n < count; ++n, y += channels, dy += channels, to += stride) {
    for_vectors(channels, [=](int64_t c, int64_t left) HWY_ATTR {
      const Vector part = slope == nullptr
                              ? hn::Zero(kD)
                              : hn::MulAdd(hn::Sub(load(y + c, left), load(mean + c, left)),
                                           load(slope + c, left), load(constant + c, left));
      store(hn::Add(part, load(dy + c, left)), to + c, left);
    });
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
