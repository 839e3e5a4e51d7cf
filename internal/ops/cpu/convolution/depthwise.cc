#include "tutti/internal/ops/cpu/convolution/depthwise.h"

#include <algorithm>
#include <limits>
#include <span>
#include <vector>

#include "tutti/internal/ops/cpu/scratch.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/convolution/depthwise.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/convolution/correlate-inl.h"
#include "tutti/internal/ops/cpu/vectors/interleave-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

// A vector of one image's channels, in either layout.
template <class Float>
struct Slab {
  Slab(const Sliding& s, Float* all, int64_t pixels, int64_t image, int64_t c)
      : planes{all + image * s.channels * pixels + c * (s.channels_last ? 1 : pixels), pixels,
               s.channels - c},
        step(s.channels_last ? s.channels : 0) {}

  // Between `count` pixels from `first` on, and a vector for each.
  void read(int64_t first, int64_t count, float* to) const {
    if (step == 0)
      return interleave({planes.values + first, planes.stride, planes.count}, count, to);
    for (int64_t i = 0; i < count; ++i)
      hn::Store(load(planes.values + (first + i) * step, planes.count), kD, to + i * kLanes);
  }
  void write(const float* from, int64_t first, int64_t count) const {
    if (step == 0)
      return deinterleave(from, count, {planes.values + first, planes.stride, planes.count});
    for (int64_t i = 0; i < count; ++i)
      store(hn::Load(kD, from + i * kLanes), planes.values + (first + i) * step, planes.count);
  }

  Planes<Float> planes;
  // From pixel to pixel, if the channels are last.
  int64_t step;
};

// The padded plane, with one vector for each pixel. Its offsets are in floats.
struct Padded {
  explicit Padded(const Sliding& shape)
      : s(shape), row(shape.columns.padded() * kLanes), size(shape.rows.padded() * row) {
    const auto grid = [&](int64_t rows, int64_t columns, int64_t down, int64_t across) {
      Offsets places(rows * columns);
      for (int64_t y = 0; y < rows; ++y) {
        for (int64_t x = 0; x < columns; ++x)
          places[y * columns + x] = static_cast<int32_t>(y * down * row + x * across * kLanes);
      }
      return places;
    };
    corners = grid(s.rows.outputs(), s.columns.outputs(), s.rows.stride, s.columns.stride);
    taps = grid(s.rows.taps, s.columns.taps, s.rows.dilation, s.columns.dilation);
  }

  int64_t start_of(int64_t y) const {
    return (y + s.rows.padding) * row + s.columns.padding * kLanes;
  }

  void read(const Slab<const float>& x, float* plane) const {
    for (int64_t y = 0; y < s.rows.inputs; ++y)
      x.read(y * s.columns.inputs, s.columns.inputs, plane + start_of(y));
  }

  const Sliding& s;
  int64_t row, size;
  // Of the windows, and from there of their taps.
  Offsets corners, taps;
};

// A thread's memory.
struct Desk {
  explicit Desk(const Padded& padded)
      : plane(padded.size),
        outputs(2 * padded.s.outputs() * kLanes),
        weights(padded.s.taps() * kLanes) {
    plane.zero();
  }

  Scratch plane, outputs, weights;
};

// Calls `work(desk, first image, end image, first channel)` for every part of the images and every
// vector of channels.
template <class Work>
void for_channel_vectors(const Padded& padded, int64_t images_in_part, const Work& work) {
  const Sliding& s = padded.s;
  const int64_t vectors = divide_up(s.channels, kLanes);
  const int64_t count = divide_up(s.images, images_in_part) * vectors;
  share_out(count, s.images * s.channels * s.inputs() >> 14, [&](NextPart next) HWY_ATTR {
    const Desk desk(padded);
    for (int64_t i = next(); i >= 0; i = next()) {
      const int64_t first = i / vectors * images_in_part;
      work(desk, first, std::min(first + images_in_part, s.images), i % vectors * kLanes);
    }
  });
}

void convolve(const Sliding& s, const float* x, const float* weight, bool reversed,
              const float* bias, float* y) {
  const Padded padded(s);
  const int64_t outputs = s.outputs(), taps = s.taps();
  for_channel_vectors(padded, 1, [&](const Desk& desk, int64_t image, int64_t, int64_t c) HWY_ATTR {
    const int64_t channels = s.channels - c;
    float* out = desk.outputs.get();
    const Vector shift = bias != nullptr ? load(bias + c, channels) : hn::Zero(kD);
    interleave({weight + c * taps, taps, channels}, taps, desk.weights.get());
    padded.read({s, x, s.inputs(), image, c}, desk.plane.get());
    correlate<8>(desk.plane.get(), padded.corners, padded.taps,
                 desk.weights.get() + (reversed ? (taps - 1) * kLanes : 0),
                 reversed ? -kLanes : kLanes, [=](int64_t i, Vector sum) HWY_ATTR {
                   hn::Store(hn::Add(sum, shift), kD, out + i * kLanes);
                 });
    Slab(s, y, outputs, image, c).write(out, 0, outputs);
  });
}

void input_gradient(const Sliding& s, const float* dy, const float* weight, float* dx) {
  if (s.rows.is_reversible() && s.columns.is_reversible()) {
    Sliding back = s;
    back.rows = s.rows.reversed();
    back.columns = s.columns.reversed();
    return convolve(back, dy, weight, true, nullptr, dx);
  }
  const Padded padded(s);
  const int64_t outputs = s.outputs(), taps = s.taps();
  const int64_t columns = s.columns.outputs(), step = s.columns.stride * kLanes;
  for_channel_vectors(padded, 1, [&](const Desk& desk, int64_t image, int64_t, int64_t c) HWY_ATTR {
    interleave({weight + c * taps, taps, s.channels - c}, taps, desk.weights.get());
    Slab(s, dy, outputs, image, c).read(0, outputs, desk.outputs.get());
    desk.plane.zero();
    for (int64_t row = 0; row < outputs; row += columns) {
      const float* from = desk.outputs.get() + row * kLanes;
      for (int64_t t = 0; t < taps; ++t) {
        const Vector factor = hn::Load(kD, desk.weights.get() + t * kLanes);
        float* to = desk.plane.get() + padded.corners[row] + padded.taps[t];
        for (int64_t i = 0; i < columns; ++i, to += step)
          hn::Store(hn::MulAdd(factor, hn::Load(kD, from + i * kLanes), hn::Load(kD, to)), kD, to);
      }
    }
    for (int64_t y = 0; y < s.rows.inputs; ++y) {
      Slab(s, dx, s.inputs(), image, c)
          .write(desk.plane.get() + padded.start_of(y), y * s.columns.inputs, s.columns.inputs);
    }
  });
}

// Adds one image's share to `totals`, which is [taps, kLanes]. The sums move to doubles often
// enough that their rounding does not grow with the image.
void add_tap_sums(const Padded& padded, const Desk& desk, double* totals) {
  constexpr int64_t kRun = 256;
  const int64_t outputs = std::ssize(padded.corners), size = std::ssize(padded.taps) * kLanes;
  float* sums = desk.weights.get();
  for (int64_t i = 0; i < outputs; i += kRun) {
    correlate<9>(desk.plane.get(), padded.taps,
                 std::span(padded.corners).subspan(i, std::min(kRun, outputs - i)),
                 desk.outputs.get() + i * kLanes, kLanes,
                 [=](int64_t t, Vector sum) HWY_ATTR { hn::Store(sum, kD, sums + t * kLanes); });
    for (int64_t j = 0; j < size; ++j) totals[j] += sums[j];
  }
}

void weight_gradient(const Sliding& s, const float* x, const float* dy, float* dweight) {
  // There is one sum for each part of so many images, whatever the threads.
  const int64_t images_in_sum = std::max<int64_t>(8, s.images / 64);
  const int64_t parts = divide_up(s.images, images_in_sum), outputs = s.outputs(), taps = s.taps();
  // [parts, vectors of channels, taps, kLanes]
  const int64_t size = divide_up(s.channels, kLanes) * taps * kLanes;
  std::vector<double> sums(parts * size);
  const Padded padded(s);
  for_channel_vectors(
      padded, images_in_sum, [&](const Desk& desk, int64_t begin, int64_t end, int64_t c) HWY_ATTR {
        for (int64_t image = begin; image < end; ++image) {
          padded.read({s, x, s.inputs(), image, c}, desk.plane.get());
          Slab(s, dy, outputs, image, c).read(0, outputs, desk.outputs.get());
          add_tap_sums(padded, desk, &sums[begin / images_in_sum * size + c * taps]);
        }
      });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[part * size + i];
  }
  for (int64_t c = 0; c < s.channels; ++c) {
    for (int64_t t = 0; t < taps; ++t)
      dweight[c * taps + t] =
          static_cast<float>(sums[(c / kLanes * taps + t) * kLanes + c % kLanes]);
  }
}

// The inputs under the window of output `i`, without the padding.
struct Span {
  Span(const Axis& axis, int64_t i)
      : begin(std::max<int64_t>(i * axis.stride - axis.padding, 0)),
        end(std::min(i * axis.stride - axis.padding + axis.taps, axis.inputs)) {}

  int64_t begin, end;
};

HWY_INLINE void find_maximum(const float* plane, int64_t width, Span rows, Span columns,
                             float* value, float* place) {
  Vector best = hn::Set(kD, -std::numeric_limits<float>::infinity());
  Vector where = hn::Set(kD, static_cast<float>(rows.begin * width + columns.begin));
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    for (int64_t i = y * width + columns.begin; i < y * width + columns.end; ++i) {
      const Vector next = hn::Load(kD, plane + i * kLanes);
      const auto wins = hn::Or(hn::Gt(next, best), hn::IsNaN(next));
      best = hn::IfThenElse(wins, next, best);
      where = hn::IfThenElse(wins, hn::Set(kD, static_cast<float>(i)), where);
    }
  }
  hn::Store(best, kD, value);
  hn::Store(where, kD, place);
}

void pool(const Sliding& s, const float* x, float* y, int64_t* indices) {
  const Padded padded(s);
  const int64_t outputs = s.outputs(), rows = s.rows.outputs(), columns = s.columns.outputs();
  for_channel_vectors(padded, 1, [&](const Desk& desk, int64_t image, int64_t, int64_t c) HWY_ATTR {
    const int64_t channels = std::min(s.channels - c, kLanes), first = image * s.channels + c;
    float *values = desk.outputs.get(), *places = values + outputs * kLanes;
    interleave({x + first * s.inputs(), s.inputs(), channels}, s.inputs(), desk.plane.get());
    for (int64_t row = 0, i = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column, i += kLanes) {
        find_maximum(desk.plane.get(), s.columns.inputs, {s.rows, row}, {s.columns, column},
                     values + i, places + i);
      }
    }
    deinterleave(values, outputs, {y + first * outputs, outputs, channels});
    deinterleave(places, outputs, {values, outputs, channels});
    std::transform(values, values + channels * outputs, indices + first * outputs,
                   [](float place) HWY_ATTR { return static_cast<int32_t>(place); });
  });
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(convolve);
HWY_EXPORT(input_gradient);
HWY_EXPORT(weight_gradient);
HWY_EXPORT(pool);

void depthwise(const Sliding& shape, const float* x, const float* weight, const float* bias,
               float* y) {
  HWY_DYNAMIC_DISPATCH(convolve)(shape, x, weight, /*reversed=*/false, bias, y);
}

void depthwise_input_gradient(const Sliding& shape, const float* dy, const float* weight,
                              float* dx) {
  HWY_DYNAMIC_DISPATCH(input_gradient)(shape, dy, weight, dx);
}

void depthwise_weight_gradient(const Sliding& shape, const float* x, const float* dy,
                               float* dweight) {
  HWY_DYNAMIC_DISPATCH(weight_gradient)(shape, x, dy, dweight);
}

void max_pool(const Sliding& shape, const float* x, float* y, int64_t* indices) {
  HWY_DYNAMIC_DISPATCH(pool)(shape, x, y, indices);
}

}  // namespace tutti::ops::cpu
#endif
