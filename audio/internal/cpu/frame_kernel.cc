#include "tutti/audio/internal/cpu/frame_kernel.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <new>
#include <span>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "audio/internal/cpu/frame_kernel.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "tutti/audio/internal/cpu/fft-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::audio::internal::HWY_NAMESPACE {
namespace {

// Floats in a cache line.
constexpr int64_t kLine = 16;

// Writes positions [begin, begin + count) of the clip, pre-emphasised and then padded.
void pad_into(const Recipe& recipe, std::span<const float> clip, int64_t begin, int64_t count,
              float* HWY_RESTRICT to) {
  const float* HWY_RESTRICT x = clip.data();
  const auto length = std::ssize(clip);
  const float emphasis = recipe.preemphasis;
  const int64_t period = std::max<int64_t>(1, 2 * length - 2);
  const auto at_edge = [&](int64_t i) {
    if (recipe.reflect) {
      i = std::abs(i);
      if (i >= period) i %= period;
      i = std::min(i, period - i);
    }
    if (i < 0 || i >= length) return 0.0F;
    return i == 0 ? x[0] : x[i] - emphasis * x[i - 1];
  };
  const int64_t end = begin + count;
  int64_t i = begin;
  for (; i < std::min<int64_t>(1, end); ++i) to[i - begin] = at_edge(i);
  for (const int64_t stop = std::min(length, end); i < stop; ++i) {
    to[i - begin] = x[i] - emphasis * x[i - 1];
  }
  for (; i < end; ++i) to[i - begin] = at_edge(i);
}

// Four samples from each of the frames 0, 4, 8 and so on.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    const int64_t frames = hn::MaxLanes(half);
    return hn::Combine(d, load_quads(half, from + frames * stride, stride),
                       load_quads(half, from, stride));
  }
}

// Transposes frames that lie `stride` apart into the tile, under the window.
void fill_tile(const float* HWY_RESTRICT frames, int64_t stride, const float* HWY_RESTRICT window,
               int64_t size, float* HWY_RESTRICT tile) {
  const Tag d;
  for (int64_t i = 0; i < size; i += 4) {
    const Vector taper = hn::LoadDup128(d, window + i);
    const auto row = [&](int frame) HWY_ATTR {
      return load_quads(d, frames + frame * stride + i, stride) * taper;
    };
    const Vector r0 = row(0);
    const Vector r1 = row(1);
    const Vector r2 = row(2);
    const Vector r3 = row(3);
    const Vector low02 = hn::InterleaveLower(d, r0, r2);
    const Vector low13 = hn::InterleaveLower(d, r1, r3);
    const Vector high02 = hn::InterleaveUpper(d, r0, r2);
    const Vector high13 = hn::InterleaveUpper(d, r1, r3);
    float* to = tile + i * kLanes;
    hn::Store(hn::InterleaveLower(d, low02, low13), d, to);
    hn::Store(hn::InterleaveUpper(d, low02, low13), d, to + kLanes);
    hn::Store(hn::InterleaveLower(d, high02, high13), d, to + 2 * kLanes);
    hn::Store(hn::InterleaveUpper(d, high02, high13), d, to + 3 * kLanes);
  }
}

// Turns |2 X|^2 into |2 X|^exponent.
void raise(float* power, int64_t bins, float exponent) {
  const Tag d;
  for (float* bin = power; bin < power + bins * kLanes; bin += kLanes) {
    const Vector square = hn::Load(d, bin);
    const Vector raised =
        exponent == 1 ? hn::Sqrt(square)
                      : hn::IfThenZeroElse(square == hn::Zero(d),
                                           hn::Exp(d, splat(exponent / 2) * hn::Log(d, square)));
    hn::Store(raised, d, bin);
  }
}

HWY_INLINE Vector filter(const Recipe::Band& band, const float* power) {
  const Tag d;
  const float* bins = power + band.first_bin * kLanes;
  const float* weights = band.weights.data();
  const auto count = std::ssize(band.weights);
  const auto add_bin = [&](int64_t k, Vector sum) HWY_ATTR {
    return hn::MulAdd(splat(weights[k]), hn::Load(d, bins + k * kLanes), sum);
  };
  // Several sums hide the latency.
  Vector sum0 = hn::Zero(d);
  Vector sum1 = sum0;
  Vector sum2 = sum0;
  Vector sum3 = sum0;
  int64_t k = 0;
  HWY_UNROLL(1)
  for (; k + 4 <= count; k += 4) {
    sum0 = add_bin(k, sum0);
    sum1 = add_bin(k + 1, sum1);
    sum2 = add_bin(k + 2, sum2);
    sum3 = add_bin(k + 3, sum3);
  }
  if (k < count) sum0 = add_bin(k, sum0);
  if (k + 1 < count) sum1 = add_bin(k + 1, sum1);
  if (k + 2 < count) sum2 = add_bin(k + 2, sum2);
  return (sum0 + sum1) + (sum2 + sum3);
}

}  // namespace

bool run_tiles(const Recipe& recipe, std::span<const float> clip, int64_t first, int64_t last,
               float* out, int64_t band_stride, float* scratch) {
  const Tag d;
  const int64_t size = recipe.plan->size;
  const int64_t hop = recipe.hop;
  const int64_t span = (kLanes - 1) * hop + size;
  float* tile = scratch;
  // The padded samples are spent by the time that the powers are written.
  float* padded = scratch + size * kLanes;
  float* power = padded;
  const Vector undouble = splat(std::exp2(-recipe.power));
  const float guard = recipe.log_guard;
  bool finite = true;

  for (int64_t frame = first; frame < last; frame += kLanes) {
    const int64_t begin = frame * hop - recipe.padding;
    if (recipe.preemphasis == 0 && begin >= 0 && begin + span <= std::ssize(clip)) {
      fill_tile(clip.data() + begin, hop, recipe.window, size, tile);
    } else if (hop <= size) {
      pad_into(recipe, clip, begin, span, padded);
      fill_tile(padded, hop, recipe.window, size, tile);
    } else {
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        pad_into(recipe, clip, begin + lane * hop, size, padded + lane * size);
      }
      fill_tile(padded, size, recipe.window, size, tile);
    }
    doubled_power_spectrum(*recipe.plan, tile, power);
    // Every sample reaches bin 0.
    finite &= hn::AllTrue(d, hn::IsFinite(hn::Load(d, power)));
    if (recipe.power != 2) raise(power, size / 2 + 1, recipe.power);

    const int64_t count = std::min(kLanes, last - frame);
    float* to = out + frame;
    // The processor foresees neither the transposing loads nor the stores to many rows. Asking
    // for a little with each band keeps its queue of misses short.
    int64_t ahead = begin + span + kLanes * hop;
    const int64_t far_end = std::min(ahead + kLanes * hop, std::ssize(clip));
    const int64_t next_line = frame + 2 * kLine < last ? 2 * kLine : 0;
    for (const auto& band : recipe.bands) {
      for (int line = 0; line < 2 && ahead < far_end; ++line, ahead += kLine) {
        hwy::Prefetch(clip.data() + ahead);
      }
      hwy::Prefetch(to + next_line);
      Vector value = filter(band, power) * undouble;
      if (guard > 0) value = hn::Log(d, hn::ZeroIfNegative(value) + splat(guard));
      if (count == kLanes) {
        hn::StoreU(value, d, to);
      } else {
        hn::StoreN(value, d, to, count);
      }
      to += band_stride;
    }
  }
  return finite;
}

void standardize_row(std::span<float> values, double guard) {
  // Doubles keep an hour's sums exact enough in any order, and a constant's mean exact.
#ifdef __clang__
#pragma clang fp reassociate(on)
#endif
  const auto n = static_cast<double>(values.size());
  double sum = 0;
  for (const float value : values) sum += value;
  const double mean = sum / std::max(n, 1.0);
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  const double scale = 1 / (std::sqrt(squares / std::max(n - 1, 1.0)) + guard);
  for (float& value : values) value = static_cast<float>((value - mean) * scale);
}

}  // namespace tutti::audio::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::audio::internal {

HWY_EXPORT(run_tiles);
HWY_EXPORT(standardize_row);

FrameKernel::FrameKernel(const Recipe& recipe) : recipe_(recipe) {
  constexpr int64_t kMostLanes = 16;
  scratch_ = hwy::AllocateAligned<float>(2 * recipe.plan->size * kMostLanes);
  if (!scratch_) throw std::bad_alloc();
}

bool FrameKernel::run(std::span<const float> clip, int64_t first, int64_t last, float* out,
                      int64_t band_stride) {
  return HWY_DYNAMIC_DISPATCH(run_tiles)(recipe_, clip, first, last, out, band_stride,
                                         scratch_.get());
}

void standardize(std::span<float> values, double guard) {
  HWY_DYNAMIC_DISPATCH(standardize_row)(values, guard);
}

}  // namespace tutti::audio::internal
#endif
