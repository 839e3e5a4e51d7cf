#include "tutti/internal/ops/cpu/mix/rows.h"

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/mix/rows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// A few terms at a time: the processor can prefetch only so many streams.
template <int64_t kTerms>
HWY_INLINE void add_terms(const float* const* terms, const float* scales, const float* start,
                          int64_t start_stride, int64_t pixels, int64_t channels, float* out) {
  for (int64_t n = 0; n < pixels; ++n) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      const int64_t left = channels - c, at = n * channels + c;
      Vector sum = load(start + n * start_stride + c, left);
      for (int64_t t = 0; t < kTerms; ++t) {
        sum = hn::MulAdd(load(terms[t] + at, left), load(scales + t * channels + c, left), sum);
      }
      store(sum, out + at, left);
    }
  }
}

void mix_forward(const float* const* terms, int64_t count, const float* scales, const float* shift,
                 int64_t pixels, int64_t channels, float* out) {
  for (int64_t t = 0; t < count;) {
    const int64_t step = count - t >= 4 ? 4 : count - t >= 2 ? 2 : 1;
    const auto add = step == 4 ? add_terms<4> : step == 2 ? add_terms<2> : add_terms<1>;
    add(terms + t, scales + t * channels, t == 0 ? shift : out, t == 0 ? 0 : channels, pixels,
        channels, out);
    t += step;
  }
}

void mix_backward(const float* dy, const float* x, const float* scale, int64_t pixels,
                  int64_t channels, float* dx, float* dscale) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    const int64_t left = channels - c;
    const Vector factor = load(scale + c, left);
    Vector sum = hn::Zero(kD);
    for (int64_t at = c; at < pixels * channels; at += channels) {
      const Vector slope = load(dy + at, left);
      sum = hn::MulAdd(slope, load(x + at, left), sum);
      if (dx != nullptr) store(hn::Mul(slope, factor), dx + at, left);
    }
    store(sum, dscale + c, left);
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(mix_forward);
HWY_EXPORT(mix_backward);

void mix_image(const float* const* terms, int64_t count, const float* scales, const float* shift,
               int64_t pixels, int64_t channels, float* out) {
  HWY_DYNAMIC_DISPATCH(mix_forward)(terms, count, scales, shift, pixels, channels, out);
}

void mix_image_back(const float* dy, const float* x, const float* scale, int64_t pixels,
                    int64_t channels, float* dx, float* dscale) {
  HWY_DYNAMIC_DISPATCH(mix_backward)(dy, x, scale, pixels, channels, dx, dscale);
}

}  // namespace tutti::ops::cpu
#endif
