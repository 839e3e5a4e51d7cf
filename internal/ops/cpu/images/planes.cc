#include "tutti/internal/ops/cpu/images/planes.h"

#include <array>
#include <cmath>
#include <utility>

#include "tutti/internal/ops/cpu/product/tiles.h"
#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/images/planes.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/images/layout-inl.h"
#include "tutti/internal/ops/cpu/images/moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// Starts to fetch a line into the second cache. The convolutions call it as they go, so that the
// next stage or image finds its memory there.
HWY_INLINE void prefetch(const float* line) {
  __builtin_prefetch(line, /*write=*/0, /*locality=*/2);
}

// One thread's scratch space, and the stages that forward and backward share.
struct Filtering {
  explicit Filtering(const ImageJob& job)
      : job(job),
        layout(job),
        pixels(job.pixels()),
        taps(static_cast<int64_t>(layout.taps.size())),
        padded((job.channels + kLanes - 1) / kLanes * kLanes),
        plane(layout.plane(job.filter == Filter::kMaximum ? -HUGE_VALF : 0)),
        weights(buffer(taps * padded)),
        filtered(buffer(pixels * padded)) {
    std::fill_n(weights.get(), taps * padded, 1.0F);
    for (int64_t c = 0; job.depthwise != nullptr && c < job.channels; ++c) {
      for (int64_t t = 0; t < taps; ++t) weights[t * padded + c] = job.depthwise[c * taps + t];
    }
    if (job.filter != Filter::kAverage) return;
    // The mean leaves the margin out.
    for (const int32_t place : layout.inputs) plane[place] = 1;
    for (const int32_t centre : layout.centres) {
      float inside = 0;
      for (const int32_t tap : layout.taps) inside += plane[centre + tap];
      shares.push_back(1 / inside);
    }
  }

  const float* input(int64_t image) const {
    return job.x + image * job.height * job.width * job.channels;
  }
  float* output(int64_t image) const { return job.y + image * pixels * job.out_channels; }
  Vector scale(int64_t c) const {
    return job.scale != nullptr ? load(job.scale + c, job.channels - c) : hn::Set(kD, 1);
  }

  Vector shift(int64_t c) const {
    return job.shift != nullptr ? load(job.shift + c, job.channels - c) : hn::Zero(kD);
  }

  // A copy of a known size stays in registers.
  std::array<int32_t, 9> pool_taps() const {
    std::array<int32_t, 9> copy{};
    std::copy_n(layout.taps.begin(), copy.size(), copy.begin());
    return copy;
  }

  // Copies the channels from `c` on to the plane; for a convolution through its ReLU.
  void fill_plane(int64_t image, int64_t c) const {
    const int64_t channels = job.channels;
    const Vector factor = scale(c);
    const Vector offset = shift(c);
    const Vector least = hn::Set(kD, job.filter == Filter::kSeparable ? 0 : -HUGE_VALF);
    const float* from = input(image) + c;
    float* to = plane.get();
    for (const int32_t place : layout.inputs) {
      const Vector x = hn::MulAdd(load(from, channels - c), factor, offset);
      hn::Store(hn::IfThenZeroElse(hn::Lt(x, least), x), kD, to + place);
      from += channels;
    }
  }

  // How far the next image's input and output are from this one's; for the last image, 0.
  std::pair<int64_t, int64_t> ahead(int64_t image) const {
    if (image + 1 == job.images) return {0, 0};
    return {input(image + 1) - input(image), output(image + 1) - output(image)};
  }

  void convolve_plane(int64_t image, int64_t c) const {
    const float* x = input(image) + ahead(image).first + c;
    const float* y = output(image) + std::min(c, job.out_channels - 1);
    if (job.pointwise == nullptr) {
      return correlate<8>(
          plane.get(), layout.centres, layout.taps, weights.get() + c, padded,
          [=, to = output(image) + c, channels = job.channels](int64_t n, Vector sum)
              HWY_ATTR { store(sum, to + n * channels, channels - c); });
    }
    correlate<8>(plane.get(), layout.centres, layout.taps, weights.get() + c, padded,
                 [=, to = filtered.get() + c, stride = padded, inputs = job.channels,
                  outputs = job.out_channels](int64_t n, Vector sum) HWY_ATTR {
                   hn::Store(sum, kD, to + n * stride);
                   prefetch(x + n * inputs);
                   prefetch(y + n * outputs);
                 });
  }

  const ImageJob job;
  const Layout layout;
  const int64_t pixels, taps, padded;
  const Buffer plane;
  const Buffer weights;   // [taps, padded]
  const Buffer filtered;  // [pixels, padded]
  std::vector<float> shares;
};

void pool_plane(const Filtering& f, int64_t c, float* y) {
  const int64_t channels = f.job.channels;
  const float* plane = f.plane.get();
  if (f.job.filter == Filter::kAverage) {
    return correlate<8>(plane, f.layout.centres, f.layout.taps, f.weights.get(), 0,
                        [=, shares = f.shares.data()](int64_t n, Vector sum) HWY_ATTR {
                          store(hn::Mul(sum, hn::Set(kD, shares[n])), y + n * channels + c,
                                channels - c);
                        });
  }
  const auto taps = f.pool_taps();
  for (const int32_t centre : f.layout.centres) {
    Vector most = hn::Load(kD, plane + centre);
    auto broken = hn::IsNaN(most);
    for (const int32_t tap : taps) {
      const Vector x = hn::Load(kD, plane + centre + tap);
      most = hn::Max(most, x);
      broken = hn::Or(broken, hn::IsNaN(x));
    }
    store(hn::IfThenElse(broken, hn::Set(kD, NAN), most), y + c, channels - c);
    y += channels;
  }
}

void filter_forward(const ImageJob& job, float* moments, std::atomic<int64_t>& next) {
  const Filtering f(job);
  for (int64_t image = next++; image < job.images; image = next++) {
    float* y = f.output(image);
    for (int64_t c = 0; c < job.channels; c += kLanes) {
      f.fill_plane(image, c);
      job.filter == Filter::kSeparable ? f.convolve_plane(image, c) : pool_plane(f, c, y);
    }
    if (job.pointwise != nullptr) {
      multiply({.rows = f.pixels,
                .columns = job.out_channels,
                .depth = job.channels,
                .a = {f.filtered.get(), f.padded, 1},
                .b = {job.pointwise, 1, job.channels},
                .out = y});
    }
    if (moments != nullptr)
      measure(y, f.pixels, job.out_channels, moments + image * 2 * job.out_channels);
  }
}

// Backward computes the depthwise stage again, which is faster than fetching it from memory.
class Differentiating : Filtering {
 public:
  Differentiating(const ImageJob& job, const ImageGradients& gradients)
      : Filtering(job),
        g_(gradients),
        slopes_(buffer(pixels * padded)),
        whole_(buffer(pixels * job.out_channels)),
        spread_(layout.plane(0)),
        tap_sums_(buffer(taps * padded)),
        phases_(phases_of(job, layout, weights.get(), padded)) {
    std::fill_n(slopes_.get(), pixels * padded, 0.0F);
  }

  void run(int64_t part) {
    std::fill_n(tap_sums_.get(), taps * padded, 0.0F);
    const int64_t end = std::min((part + 1) * kPiecesInPart, job.images);
    for (int64_t image = part * kPiecesInPart; image < end; ++image) {
      // Without a pointwise product, that is the gradient of `filtered` already.
      const bool is_depthwise = job.filter == Filter::kSeparable && job.pointwise == nullptr;
      float* dy = is_depthwise ? slopes_.get() : whole_.get();
      whole_gradient(job, g_, image * pixels, pixels, dy, is_depthwise ? padded : job.out_channels);
      if (job.filter == Filter::kSeparable) {
        convolution(image, part, dy);
        continue;
      }
      for (int64_t c = 0; c < job.channels; c += kLanes) {
        job.filter == Filter::kMaximum ? maximum(image, c, dy) : average(image, c, dy);
      }
    }
    for (int64_t c = 0; g_.depthwise != nullptr && c < job.channels; ++c) {
      float* row = g_.depthwise + (part * job.channels + c) * taps;
      for (int64_t t = 0; t < taps; ++t) row[t] = tap_sums_[t * padded + c];
    }
  }

 private:
  float* dx(int64_t image) const { return g_.dx + (input(image) - job.x); }

  void convolution(int64_t image, int64_t part, const float* dy) const {
    const int64_t channels = job.channels;
    if (job.pointwise != nullptr) {
      multiply({.rows = pixels,
                .columns = channels,
                .depth = job.out_channels,
                .a = {dy, job.out_channels, 1},
                .b = {job.pointwise, channels, 1},
                .out = slopes_.get(),
                .out_stride = padded});
    }
    for (int64_t c = 0; c < channels; c += kLanes) {
      if (g_.pointwise != nullptr || g_.depthwise != nullptr) fill_plane(image, c);
      if (g_.pointwise != nullptr) convolve_plane(image, c);
      if (g_.depthwise != nullptr) {
        correlate<9>(plane.get(), layout.taps, layout.centres, slopes_.get() + c, padded,
                     [&](int64_t t, Vector sum)
                         HWY_ATTR { add_to(sum, &tap_sums_[t * padded + c], kLanes); });
      }
      if (g_.dx != nullptr) through_relu(image, part, c);
    }
    if (g_.pointwise == nullptr) return;
    multiply({.rows = job.out_channels,
              .columns = channels,
              .depth = pixels,
              .a = {dy, 1, job.out_channels},
              .b = {filtered.get(), padded, 1},
              .out = g_.pointwise + part * job.out_channels * channels,
              .epilogue = {.accumulate = true}});
  }

  void through_relu(int64_t image, int64_t part, int64_t c) const {
    const int64_t channels = job.channels;
    const int64_t left = channels - c;
    float* spread = spread_.get();
    const float* slope = slopes_.get() + c;
    for (const int64_t stride = padded; const int32_t centre : layout.centres) {
      hn::Store(hn::Load(kD, slope), kD, spread + centre);
      slope += stride;
    }
    const Vector factor = scale(c), offset = shift(c);
    const float* x = input(image) + c;
    float* to = dx(image) + c;
    const int64_t next_input = ahead(image).first;
    const int64_t next_output =
        output(image) - job.y + ahead(image).second + std::min(c, job.out_channels - 1);
    const float *y = job.y + next_output, *dy = g_.dy + next_output;
    const int64_t outputs = job.out_channels;
    Vector by_scale = hn::Zero(kD), by_shift = hn::Zero(kD);
    for (const Phase& phase : phases_) {
      correlate<8>(spread, phase.places, phase.taps, phase.weights.get() + c, padded,
                   [&, numbers = phase.pixels.data()](int64_t i, Vector sum) HWY_ATTR {
                     const int64_t at = numbers[i] * channels;
                     const Vector value = load(x + at, left);
                     sum = hn::IfThenZeroElse(
                         hn::Le(hn::MulAdd(value, factor, offset), hn::Zero(kD)), sum);
                     by_scale = hn::MulAdd(sum, value, by_scale);
                     by_shift = hn::Add(by_shift, sum);
                     store(hn::Mul(sum, factor), to + at, left);
                     prefetch(x + next_input + at);
                     prefetch(to + next_input + at);
                     prefetch(y + i * outputs);
                     prefetch(dy + i * outputs);
                   });
    }
    if (g_.scale == nullptr) return;
    add_to(by_scale, g_.scale + part * channels + c, left);
    add_to(by_shift, g_.shift + part * channels + c, left);
  }

  void average(int64_t image, int64_t c, const float* dy) const {
    const int64_t channels = job.channels;
    for (int64_t n = 0; n < pixels; ++n) {
      hn::Store(hn::Mul(load(dy + n * channels + c, channels - c), hn::Set(kD, shares[n])), kD,
                &spread_[layout.centres[n]]);
    }
    for (const Phase& phase : phases_) {
      correlate<8>(spread_.get(), phase.places, phase.taps, weights.get(), 0,
                   [=, to = dx(image) + c, numbers = phase.pixels.data()](int64_t i, Vector sum)
                       HWY_ATTR { store(sum, to + numbers[i] * channels, channels - c); });
    }
  }

  // As in ATen, the first of equal maxima takes the gradient.
  void maximum(int64_t image, int64_t c, const float* dy) const {
    const int64_t channels = job.channels;
    fill_plane(image, c);
    const float *x = plane.get(), *y = output(image);
    float* sums = spread_.get();
    int64_t at = c;
    const auto window = pool_taps();
    for (const int32_t centre : layout.centres) {
      const Vector most = load(y + at, channels - c);
      Vector rest = load(dy + at, channels - c);
      for (const int32_t tap : window) {
        const auto wins = hn::Eq(hn::Load(kD, x + centre + tap), most);
        add_to(hn::IfThenElseZero(wins, rest), sums + centre + tap, kLanes);
        rest = hn::IfThenZeroElse(wins, rest);
      }
      at += channels;
    }
    float* to = dx(image) + c;
    for (const int32_t place : layout.inputs) {
      store(hn::Load(kD, sums + place), to, channels - c);
      hn::Store(hn::Zero(kD), kD, sums + place);
      to += channels;
    }
  }

  const ImageGradients g_;
  const Buffer slopes_;  // Of `filtered`.
  const Buffer whole_;
  const Buffer spread_;  // A plane of gradients at the windows' centres.
  const Buffer tap_sums_;
  const std::vector<Phase> phases_;
};

void filter_backward(const ImageJob& job, const ImageGradients& gradients,
                     std::atomic<int64_t>& next) {
  Differentiating work(job, gradients);
  for (int64_t part = next++; part * kPiecesInPart < job.images; part = next++) work.run(part);
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(filter_forward);
HWY_EXPORT(filter_backward);

void filter_images(const ImageJob& job, float* moments, std::atomic<int64_t>& next) {
  HWY_DYNAMIC_DISPATCH(filter_forward)(job, moments, next);
}

void filter_images_back(const ImageJob& job, const ImageGradients& gradients,
                        std::atomic<int64_t>& next) {
  HWY_DYNAMIC_DISPATCH(filter_backward)(job, gradients, next);
}

}  // namespace tutti::ops::cpu
#endif
