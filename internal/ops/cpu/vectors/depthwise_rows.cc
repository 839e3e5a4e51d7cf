#include "tutti/internal/ops/cpu/vectors/depthwise_rows.h"

#include <algorithm>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/vectors/depthwise_rows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// For a and b of [count, channels]: out = the sum of a * b over the rows.
HWY_INLINE void sum_products(const float* a, const float* b, int64_t count, int64_t channels,
                             float* out) {
  constexpr hn::ScalableTag<float> kD;
  const auto lanes = static_cast<int64_t>(hn::Lanes(kD));
  const int64_t end = count * channels;
  int64_t c = 0;
  // Three sums at once hide the latency of their additions.
  for (; c + 3 * lanes <= channels; c += 3 * lanes) {
    auto first = hn::Zero(kD);
    auto second = first;
    auto third = first;
    for (int64_t i = c; i < end; i += channels) {
      first = hn::MulAdd(hn::LoadU(kD, a + i), hn::LoadU(kD, b + i), first);
      second = hn::MulAdd(hn::LoadU(kD, a + i + lanes), hn::LoadU(kD, b + i + lanes), second);
      third = hn::MulAdd(hn::LoadU(kD, a + i + 2 * lanes), hn::LoadU(kD, b + i + 2 * lanes), third);
    }
    hn::StoreU(first, kD, out + c);
    hn::StoreU(second, kD, out + c + lanes);
    hn::StoreU(third, kD, out + c + 2 * lanes);
  }
  for (; c < channels; c += lanes) {
    const int64_t left = channels - c;
    auto sum = hn::Zero(kD);
    for (int64_t i = c; i < end; i += channels) {
      sum = hn::MulAdd(hn::LoadN(kD, a + i, left), hn::LoadN(kD, b + i, left), sum);
    }
    hn::StoreN(sum, kD, out + c, left);
  }
}

void convolve_row(const DepthwiseShape& shape, const float* in, const float* taps, float* out) {
  const auto [frames, channels, count, centre] = shape;
  for (int64_t t = 0; t < frames; ++t) {
    const int64_t first = std::max<int64_t>(centre - t, 0);
    const int64_t last = std::min(count, frames + centre - t);
    sum_products(taps + first * channels, in + (t + first - centre) * channels, last - first,
                 channels, out + t * channels);
  }
}

void correlate_row(const DepthwiseShape& shape, const float* in, const float* gradient,
                   float* taps) {
  const auto [frames, channels, count, centre] = shape;
  for (int64_t k = 0; k < count; ++k) {
    const int64_t behind = std::clamp<int64_t>(centre - k, 0, frames);
    const int64_t ahead = std::clamp<int64_t>(k - centre, 0, frames);
    sum_products(gradient + behind * channels, in + ahead * channels, frames - behind - ahead,
                 channels, taps + k * channels);
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(convolve_row);
HWY_EXPORT(correlate_row);

void convolve_frames(const DepthwiseShape& shape, const float* in, const float* taps, float* out) {
  HWY_DYNAMIC_DISPATCH(convolve_row)(shape, in, taps, out);
}

void correlate_frames(const DepthwiseShape& shape, const float* in, const float* gradient,
                      float* taps) {
  HWY_DYNAMIC_DISPATCH(correlate_row)(shape, in, gradient, taps);
}

}  // namespace tutti::ops::cpu
#endif
