#include "tutti/audio/internal/cpu/frame_kernel.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <new>
#include <span>
#include <utility>
#include <vector>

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

// Adds what load_quads() would load.
template <class D>
HWY_INLINE void add_quads(D d, hn::Vec<D> quads, float* to, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(hn::LoadU(d, to) + quads, d, to);
  } else {
    const hn::Half<D> half;
    const int64_t frames = hn::MaxLanes(half);
    add_quads(half, hn::LowerHalf(half, quads), to, stride);
    add_quads(half, hn::UpperHalf(half, quads), to + frames * stride, stride);
  }
}

// Transposes each block of four lanes of the four vectors.
HWY_INLINE void transpose_quads(Vector (&rows)[4]) {
  const Tag d;
  const Vector low02 = hn::InterleaveLower(d, rows[0], rows[2]);
  const Vector low13 = hn::InterleaveLower(d, rows[1], rows[3]);
  const Vector high02 = hn::InterleaveUpper(d, rows[0], rows[2]);
  const Vector high13 = hn::InterleaveUpper(d, rows[1], rows[3]);
  rows[0] = hn::InterleaveLower(d, low02, low13);
  rows[1] = hn::InterleaveUpper(d, low02, low13);
  rows[2] = hn::InterleaveLower(d, high02, high13);
  rows[3] = hn::InterleaveUpper(d, high02, high13);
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
    Vector rows[4] = {row(0), row(1), row(2), row(3)};
    transpose_quads(rows);
    for (int j = 0; j < 4; ++j) hn::Store(rows[j], d, tile + (i + j) * kLanes);
  }
}

// The way back, from a tile that went through store_for_inverse() and run_stages().
void add_tile(const FftPlan& plan, const float* HWY_RESTRICT tile, const float* HWY_RESTRICT window,
              float* frames, int64_t stride) {
  const Tag d;
  const int32_t* position = plan.position.data();
  for (int64_t i = 0, size = plan.size; i < size; i += 4) {
    const Complex first = load(tile + position[i / 2] * 2 * kLanes);
    const Complex second = load(tile + position[i / 2 + 1] * 2 * kLanes);
    Vector rows[4] = {first.re, first.im, second.re, second.im};
    transpose_quads(rows);
    const Vector taper = hn::LoadDup128(d, window + i);
    for (int j = 0; j < 4; ++j) add_quads(d, rows[j] * taper, frames + j * stride + i, stride);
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

// Replaces `spectrum`, the first layer, and `cepstrum` by the last layers of their kinds.
void run_layers(const Recipe& recipe, float* tile, float* spectrum, float* cepstrum) {
  const Tag d;
  const int64_t size = recipe.plan->size;
  const int64_t half = size / 2;
  float* from = spectrum;
  float* to = cepstrum;
  // nnAudio cuts the mirror image of the first value that it keeps.
  int64_t halved = -1;
  for (const auto& [exponent, cutoff] : recipe.layers) {
    for (int64_t i = 0; i <= half; ++i) {
      const Vector value = hn::Load(d, from + i * kLanes) * splat(i == halved ? 0.5F : 1);
      hn::Store(value, d, tile + i * kLanes);
      if (i > 0) hn::Store(value, d, tile + (size - i) * kLanes);
    }
    const Vector scale = splat(0.5F / std::sqrt(static_cast<float>(size)));
    for_doubled_bins(*recipe.plan, tile, [&](int64_t k, Complex low, Complex high) HWY_ATTR {
      hn::Store(hn::ZeroIfNegative(low.re * scale), d, to + k * kLanes);
      hn::Store(hn::ZeroIfNegative(high.re * scale), d, to + (half - k) * kLanes);
    });
    if (exponent == 0) {
      for (float* bin = to; bin <= to + half * kLanes; bin += kLanes) {
        hn::Store(hn::Log(d, hn::Load(d, bin) + splat(recipe.layer_guard)), d, bin);
      }
    } else if (exponent != 1) {
      raise(to, half + 1, 2 * exponent);
    }
    std::fill_n(to, cutoff * kLanes, 0.0F);
    halved = cutoff;
    std::swap(from, to);
  }
}

// `rebuilt` less the momentum, at the wanted magnitude. `state` is that magnitude, and then the
// bin of the iteration before.
HWY_INLINE Complex next_bin(Complex rebuilt, float weight, float* state) {
  const Tag d;
  const Complex ahead = add_scaled(rebuilt, -weight, load(state + kLanes));
  store(rebuilt, state + kLanes);
  const Vector square = norm(ahead.re, ahead.im);
  const Vector scale =
      hn::IfThenZeroElse(square == hn::Zero(d), hn::Load(d, state) / hn::Sqrt(square));
  return {ahead.re * scale, ahead.im * scale};
}

}  // namespace

void iterate_phases(const PhaseProblem& problem, std::span<float> clip_sum) {
  const FftPlan& plan = *problem.plan;
  const int64_t size = plan.size;
  const int64_t hop = problem.hop;
  const int64_t frames = problem.frames;
  const float weight = problem.weight;
  // The frames that fill up the last tile have no magnitude.
  const int64_t tiles = (frames + kLanes - 1) / kLanes;
  constexpr int64_t kBinState = 3 * kLanes;
  const int64_t tile_state = (size / 4 + 1) * 2 * kBinState;
  hwy::AlignedVector<float> states(tiles * tile_state);
  for (int64_t frame = 0; frame < frames; frame += kLanes) {
    float* state = states.data() + frame / kLanes * tile_state;
    for (int64_t k = 0; k <= size / 4; ++k) {
      for (const int64_t bin : {k, size / 2 - k}) {
        const Vector magnitude =
            hn::LoadN(Tag(), problem.magnitudes + bin * frames + frame, frames - frame);
        hn::Store(magnitude / splat(size), Tag(), state);
        state += kBinState;
      }
    }
  }
  hwy::AlignedVector<float> forward(size * kLanes);
  hwy::AlignedVector<float> inverse((size + 2) * kLanes);
  std::vector<float> padded((tiles * kLanes - 1) * hop + size);
  std::vector<float> sum(padded.size());
  std::ranges::copy(clip_sum, sum.begin());
  for (int64_t iteration = 0; iteration < problem.n_iter; ++iteration) {
    for (size_t i = 0; i < clip_sum.size(); ++i)
      padded[i] = sum[problem.sources[i]] * problem.gain[i];
    std::ranges::fill(sum, 0.0F);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      float* state = states.data() + tile * tile_state;
      fill_tile(padded.data() + tile * kLanes * hop, hop, problem.window, size, forward.data());
      for_doubled_bins(plan, forward.data(), [&](int64_t k, Complex low, Complex high) HWY_ATTR {
        store_for_inverse(plan, k, next_bin(low, weight, state + 2 * k * kBinState),
                          next_bin(high, weight, state + (2 * k + 1) * kBinState), inverse.data());
      });
      run_stages(plan, inverse.data());
      add_tile(plan, inverse.data(), problem.window, sum.data() + tile * kLanes * hop, hop);
    }
  }
  std::copy_n(sum.begin(), clip_sum.size(), clip_sum.begin());
}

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
  float* cepstrum = power + (size / 2 + 1) * kLanes;
  const bool layered = !recipe.layers.empty();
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
    if (layered) {
      for (float* bin = power; bin < cepstrum; bin += kLanes)
        hn::Store(hn::Load(d, bin) * undouble, d, bin);
      run_layers(recipe, tile, power, cepstrum);
    }

    const int64_t count = std::min(kLanes, last - frame);
    float* to = out + frame;
    // The processor foresees neither the transposing loads nor the stores to many rows. Asking
    // for a little with each band keeps its queue of misses short.
    int64_t ahead = begin + span + kLanes * hop;
    const int64_t far_end = std::min(ahead + kLanes * hop, std::ssize(clip));
    const int64_t next_line = frame + 2 * kLine < last ? 2 * kLine : 0;
    const Recipe::Band* period = recipe.period_bands.data();
    for (const auto& band : recipe.bands) {
      for (int line = 0; line < 2 && ahead < far_end; ++line, ahead += kLine) {
        hwy::Prefetch(clip.data() + ahead);
      }
      hwy::Prefetch(to + next_line);
      Vector value = filter(band, power) * (layered ? filter(*period++, cepstrum) : undouble);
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

HWY_EXPORT(iterate_phases);
HWY_EXPORT(run_tiles);
HWY_EXPORT(standardize_row);

FrameKernel::FrameKernel(const Recipe& recipe) : recipe_(recipe) {
  constexpr int64_t kMostLanes = 16;
  scratch_ = hwy::AllocateAligned<float>(2 * (recipe.plan->size + 1) * kMostLanes);
  if (!scratch_) throw std::bad_alloc();
}

bool FrameKernel::run(std::span<const float> clip, int64_t first, int64_t last, float* out,
                      int64_t band_stride) {
  return HWY_DYNAMIC_DISPATCH(run_tiles)(recipe_, clip, first, last, out, band_stride,
                                         scratch_.get());
}

void retrieve_phases(const PhaseProblem& problem, std::span<float> sum) {
  HWY_DYNAMIC_DISPATCH(iterate_phases)(problem, sum);
}

void standardize(std::span<float> values, double guard) {
  HWY_DYNAMIC_DISPATCH(standardize_row)(values, guard);
}

}  // namespace tutti::audio::internal
#endif
