#include "tutti/internal/ops/packed/vectors/filters.h"

#include <algorithm>
#include <vector>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/packed/vectors/filters.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/packed/vectors/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// read(row, x, channel, left) gives the input under a tap.
template <class Read>
HWY_INLINE void stride_along(const Filter f, const std::array<const float*, 3> rows, int64_t width,
                             Activation activation, float* out, const Read& read) {
  for (int64_t c = 0; c < f.channels; c += kLanes) {
    const int64_t left = f.channels - c;
    Vector taps[9];
    for (int64_t i = 0; i < 9; ++i) taps[i] = load(f.taps + i * f.channels + c, left);
    for (int64_t x = 0; x < width; x += 2) {
      Vector sum = load(f.bias + c, left);
      HWY_UNROLL(3)
      for (int64_t y = 0; y < 3; ++y) {
        if (rows[y] == nullptr) continue;
        if (x > 0) sum = hn::MulAdd(read(rows[y], x - 1, c, left), taps[3 * y], sum);
        sum = hn::MulAdd(read(rows[y], x, c, left), taps[3 * y + 1], sum);
        if (x + 1 < width) sum = hn::MulAdd(read(rows[y], x + 1, c, left), taps[3 * y + 2], sum);
      }
      store(activated(sum, activation), out + x / 2 * f.channels + c, left);
    }
  }
}

void run_halve_row(const Filter& filter, const std::array<const float*, 3>& rows, int64_t width,
                   float* out) {
  stride_along(filter, rows, width, Activation::kNone, out,
               [channels = filter.channels](const float* row, int64_t x, int64_t c, int64_t left)
                   HWY_ATTR { return load(row + x * channels + c, left); });
}

void run_spread_row(const Filter& filter, const std::array<const float*, 3>& rows, int64_t width,
                    float* out) {
  stride_along(filter, rows, width, Activation::kRelu, out,
               [](const float* row, int64_t x, int64_t, int64_t)
                   HWY_ATTR { return hn::Set(kD, row[x]); });
}

void run_gated(const Filter f, int64_t taps, const float* x, int64_t frames, int64_t begin,
               int64_t end, float* out) {
  const int64_t first = begin - (taps - 1) / 2, count = end - begin + taps - 1;
  std::vector<float> gated(count * f.channels);
  for (int64_t t = std::max<int64_t>(first, 0); t < std::min(first + count, frames); ++t) {
    const float* row = x + t * 2 * f.channels;
    for (int64_t c = 0; c < f.channels; c += kLanes) {
      const int64_t left = f.channels - c;
      store(hn::Mul(load(row + c, left), sigmoid(load(row + f.channels + c, left))),
            &gated[(t - first) * f.channels + c], left);
    }
  }
  for (int64_t t = 0; t < end - begin; ++t) {
    for (int64_t c = 0; c < f.channels; c += kLanes) {
      const int64_t left = f.channels - c;
      Vector sum = load(f.bias + c, left);
      for (int64_t i = 0; i < taps; ++i) {
        sum = hn::MulAdd(load(&gated[(t + i) * f.channels + c], left),
                         load(f.taps + i * f.channels + c, left), sum);
      }
      store(activated(sum, Activation::kSilu), out + (begin + t) * f.channels + c, left);
    }
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(run_halve_row);
HWY_EXPORT(run_spread_row);
HWY_EXPORT(run_gated);

void halve_row(const Filter& filter, const std::array<const float*, 3>& rows, int64_t width,
               float* out) {
  HWY_DYNAMIC_DISPATCH(run_halve_row)(filter, rows, width, out);
}

void spread_row(const Filter& filter, const std::array<const float*, 3>& rows, int64_t width,
                float* out) {
  HWY_DYNAMIC_DISPATCH(run_spread_row)(filter, rows, width, out);
}

void convolve_gated(const Filter& filter, int64_t taps, const float* x, int64_t frames,
                    int64_t begin, int64_t end, float* out) {
  HWY_DYNAMIC_DISPATCH(run_gated)(filter, taps, x, frames, begin, end, out);
}

}  // namespace tutti::ops::cpu
#endif
