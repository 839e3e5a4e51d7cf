#include "tutti/internal/ops/cpu/normalization/channel_sums.h"

#include <algorithm>
#include <array>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/normalization/channel_sums.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

using Pair = std::array<Vector, 2>;

// Calls `add(offset, values left, sums)` for the channel's vectors, and returns the two totals.
// The sums move to doubles often enough that their rounding does not grow with the channel.
template <class Add>
HWY_INLINE std::array<double, 2> sum_up(const Channel& channel, const Add& add) {
  constexpr int64_t kRun = 256 * kLanes;
  const Pair zeros{hn::Zero(kD), hn::Zero(kD)};
  Pair a = zeros, b = zeros, c = zeros, d = zeros;
  std::array<double, 2> totals{};
  int64_t pending = 0;
  for (int64_t image = 0; image < channel.images; ++image) {
    const int64_t last = image * channel.stride + channel.pixels;
    for (int64_t i = image * channel.stride; i < last;) {
      const int64_t end = std::min(i + kRun, last);
      pending += end - i;
      for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
        add(i, kLanes, a);
        add(i + kLanes, kLanes, b);
        add(i + 2 * kLanes, kLanes, c);
        add(i + 3 * kLanes, kLanes, d);
      }
      for (; i < end; i += kLanes) add(i, end - i, a);
      if (pending < kRun && (end < last || image + 1 < channel.images)) continue;
      totals[0] += hn::ReduceSum(kD, hn::Add(hn::Add(a[0], b[0]), hn::Add(c[0], d[0])));
      totals[1] += hn::ReduceSum(kD, hn::Add(hn::Add(a[1], b[1]), hn::Add(c[1], d[1])));
      a = b = c = d = zeros;
      pending = 0;
    }
  }
  return totals;
}

ChannelMoments moments(const Channel& channel, const float* x) {
  const auto count = static_cast<double>(channel.images * channel.pixels);
  const auto sums = sum_up(channel, [=](int64_t i, int64_t left, Pair& sum)
                                        HWY_ATTR { sum[0] = hn::Add(sum[0], load(x + i, left)); });
  const auto rough = static_cast<float>(sums[0] / count);
  const Vector centre = hn::Set(kD, rough);
  const auto gaps = sum_up(channel, [=](int64_t i, int64_t left, Pair& sum) HWY_ATTR {
    const Vector gap = hn::Sub(
        left >= kLanes ? hn::LoadU(kD, x + i) : hn::LoadNOr(centre, kD, x + i, left), centre);
    sum = {hn::Add(sum[0], gap), hn::MulAdd(gap, gap, sum[1])};
  });
  const double error = gaps[0] / count;
  // In this order, NaN stays.
  return {rough + error, std::max(gaps[1] / count - error * error, 0.0)};
}

GradientSums sums(const Channel& channel, const float* x, float mean, const float* dy) {
  const Vector centre = hn::Set(kD, mean);
  const auto totals = sum_up(channel, [=](int64_t i, int64_t left, Pair& sum) HWY_ATTR {
    const Vector slope = load(dy + i, left);
    sum = {hn::Add(sum[0], slope), hn::MulAdd(slope, hn::Sub(load(x + i, left), centre), sum[1])};
  });
  return {totals[0], totals[1]};
}

void combine(const Channel channel, const Blend factors, const float* x, const float* dy,
             float* out) {
  const auto step = [&](int64_t i, int64_t left) HWY_ATTR {
    Vector value = hn::Set(kD, factors.constant);
    if (x != nullptr) {
      value = hn::MulAdd(hn::Sub(load(x + i, left), hn::Set(kD, factors.mean)),
                         hn::Set(kD, factors.of_x), value);
    }
    if (dy != nullptr) value = hn::MulAdd(load(dy + i, left), hn::Set(kD, factors.of_dy), value);
    store(value, out + i, left);
  };
  for (int64_t image = 0; image < channel.images; ++image) {
    const int64_t end = image * channel.stride + channel.pixels;
    int64_t i = image * channel.stride;
    for (; i + kLanes <= end; i += kLanes) step(i, kLanes);
    // A partial store is slow on some processors, so the last vector overlaps the one before.
    if (i < end) channel.pixels >= kLanes ? step(end - kLanes, kLanes) : step(i, end - i);
  }
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(moments);
HWY_EXPORT(sums);
HWY_EXPORT(combine);

ChannelMoments channel_moments(const Channel& channel, const float* x) {
  return HWY_DYNAMIC_DISPATCH(moments)(channel, x);
}

GradientSums gradient_sums(const Channel& channel, const float* x, float mean, const float* dy) {
  return HWY_DYNAMIC_DISPATCH(sums)(channel, x, mean, dy);
}

void blend(const Channel& channel, const Blend& factors, const float* x, const float* dy,
           float* out) {
  HWY_DYNAMIC_DISPATCH(combine)(channel, factors, x, dy, out);
}

}  // namespace tutti::ops::cpu
#endif
