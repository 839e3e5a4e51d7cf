#include "tutti/internal/ops/cpu/images/pixels.h"

#include <algorithm>

#include "tutti/internal/ops/cpu/product/tiles.h"
#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/images/pixels.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/images/layout-inl.h"
#include "tutti/internal/ops/cpu/images/moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

Buffer packed(const Matrix& b, int64_t depth, int64_t columns) {
  Buffer values = buffer(packed_size(depth, columns));
  pack(b, depth, columns, values.get());
  return values;
}

HWY_INLINE Vector scaled(Vector x, const float* scale, const float* shift, int64_t c,
                         int64_t left) {
  return scale == nullptr ? x : hn::MulAdd(x, load(scale + c, left), load(shift + c, left));
}

// What the product reads for a piece: the input itself, or its ReLU in `scratch`.
const float* activated(const ImageJob& job, int64_t piece, float* scratch) {
  const int64_t channels = job.channels, size = job.pixels_of(piece) * channels;
  const float* x = job.x + piece * job.piece() * channels;
  if (job.filter == Filter::kLinear) return x;
  for (int64_t at = 0; at < size; at += channels) {
    for_vectors(
        channels, [=, scale = job.scale, shift = job.shift](int64_t c, int64_t left) HWY_ATTR {
          const Vector value = scaled(load(x + at + c, left), scale, shift, c, left);
          store(hn::IfThenZeroElse(hn::Lt(value, hn::Zero(kD)), value), scratch + at + c, left);
        });
  }
  return scratch;
}

// `slopes` is the gradient of what activated() gave.
void back_through_relu(const ImageJob& job, const ImageGradients& g, int64_t piece,
                       const float* slopes) {
  const int64_t channels = job.channels, size = job.pixels_of(piece) * channels;
  const int64_t first = piece * job.piece() * channels, row = piece / kPiecesInPart * channels;
  // A few pixels at a time keep the sums in registers, and the walk through memory short.
  for (int64_t begin = 0; begin < size; begin += 8 * channels) {
    const int64_t end = std::min(begin + 8 * channels, size);
    for_vectors(
        channels, [&, x = job.x + first, dx = g.dx + first](int64_t c, int64_t left) HWY_ATTR {
          const Vector factor = job.scale != nullptr ? load(job.scale + c, left) : hn::Set(kD, 1);
          const Vector offset = job.shift != nullptr ? load(job.shift + c, left) : hn::Zero(kD);
          Vector by_scale = hn::Zero(kD), by_shift = hn::Zero(kD);
          for (int64_t at = begin + c; at < end; at += channels) {
            const Vector value = load(x + at, left);
            const Vector slope = hn::IfThenZeroElse(
                hn::Le(hn::MulAdd(value, factor, offset), hn::Zero(kD)), load(slopes + at, left));
            by_scale = hn::MulAdd(slope, value, by_scale);
            by_shift = hn::Add(by_shift, slope);
            store(hn::Mul(slope, factor), dx + at, left);
          }
          if (g.scale == nullptr) return;
          add_to(by_scale, g.scale + row + c, left);
          add_to(by_shift, g.shift + row + c, left);
        });
  }
}

void pixels_forward(const ImageJob& job, float* moments, std::atomic<int64_t>& next) {
  const int64_t inputs = job.channels, outputs = job.out_channels;
  const Buffer weights = packed({job.pointwise, 1, inputs}, inputs, outputs);
  const Buffer scratch = buffer(job.piece() * inputs);
  for (int64_t piece = next++; piece < job.pieces(); piece = next++) {
    float* y = job.y + piece * job.piece() * outputs;
    multiply({.rows = job.pixels_of(piece),
              .columns = outputs,
              .depth = inputs,
              .a = {activated(job, piece, scratch.get()), inputs, 1},
              .packed_b = weights.get(),
              .out = y});
    if (moments != nullptr)
      measure(y, job.pixels_of(piece), outputs, moments + piece * 2 * outputs);
  }
}

void pixels_backward(const ImageJob& job, const ImageGradients& g, std::atomic<int64_t>& next) {
  const int64_t inputs = job.channels, outputs = job.out_channels;
  const Buffer weights = packed({job.pointwise, inputs, 1}, outputs, inputs);
  const Buffer scratch = buffer(job.piece() * inputs), dy = buffer(job.piece() * outputs);
  for (int64_t part = next++; part * kPiecesInPart < job.pieces(); part = next++) {
    const int64_t end = std::min((part + 1) * kPiecesInPart, job.pieces());
    for (int64_t piece = part * kPiecesInPart; piece < end; ++piece) {
      const int64_t first = piece * job.piece(), pixels = job.pixels_of(piece);
      whole_gradient(job, g, first, pixels, dy.get(), outputs);
      if (g.pointwise != nullptr) {
        multiply({.rows = outputs,
                  .columns = inputs,
                  .depth = pixels,
                  .a = {dy.get(), 1, outputs},
                  .b = {activated(job, piece, scratch.get()), inputs, 1},
                  .out = g.pointwise + part * outputs * inputs,
                  .epilogue = {.accumulate = true}});
      }
      if (g.dx == nullptr) continue;
      const bool is_linear = job.filter == Filter::kLinear;
      multiply({.rows = pixels,
                .columns = inputs,
                .depth = outputs,
                .a = {dy.get(), outputs, 1},
                .packed_b = weights.get(),
                .out = is_linear ? g.dx + first * inputs : scratch.get()});
      if (!is_linear) back_through_relu(job, g, piece, scratch.get());
    }
  }
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(pixels_forward);
HWY_EXPORT(pixels_backward);

void multiply_pixels(const ImageJob& job, float* moments, std::atomic<int64_t>& next) {
  HWY_DYNAMIC_DISPATCH(pixels_forward)(job, moments, next);
}

void multiply_pixels_back(const ImageJob& job, const ImageGradients& gradients,
                          std::atomic<int64_t>& next) {
  HWY_DYNAMIC_DISPATCH(pixels_backward)(job, gradients, next);
}

}  // namespace tutti::ops::cpu
#endif
