#include "tutti/internal/ops/cpu/convolution/pointwise.h"

#include <algorithm>
#include <cstdint>
#include <functional>

#include "tutti/internal/ops/cpu/product/product.h"
#include "tutti/internal/ops/cpu/scratch.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

// Threads take whole images if there are enough, and else share each product.
int64_t image_parts(const Sliding& s) {
  const bool is_worth_it =
      s.images * s.outputs() * (s.channels + 16) * (s.out_channels + 16) >= (1 << 21);
  return is_worth_it && s.images >= free_threads() ? free_threads() : 1;
}

}  // namespace

void pointwise(const Sliding& s, bool transposed, const float* from, const float* weight,
               const float* bias, float* to) {
  const int64_t in = transposed ? s.out_channels : s.channels,
                out = transposed ? s.channels : s.out_channels, pixels = s.outputs();
  const Matrix by_output = transposed ? Matrix{weight, 1, out} : Matrix{weight, in, 1};
  if (s.channels_last) {
    return multiply_on_threads({.rows = s.images * pixels,
                                .columns = out,
                                .depth = in,
                                .a = {from, in, 1},
                                .b = {weight, by_output.column_stride, by_output.row_stride},
                                .out = to,
                                .epilogue = {.bias = bias}});
  }
  const int64_t parts = image_parts(s);
  for_each_part(parts, [&](int64_t part) {
    for (int64_t image = part * s.images / parts; image < (part + 1) * s.images / parts; ++image) {
      float* planes = to + image * out * pixels;
      for (int64_t k = 0; bias != nullptr && k < out; ++k)
        std::fill_n(planes + k * pixels, pixels, bias[k]);
      multiply_on_threads({.rows = out,
                           .columns = pixels,
                           .depth = in,
                           .a = by_output,
                           .b = {from + image * in * pixels, pixels, 1},
                           .out = planes,
                           .epilogue = {.accumulate = bias != nullptr}});
    }
  });
}

void pointwise_weight_gradient(const Sliding& s, const float* x, const float* dy, float* dweight) {
  const int64_t in = s.channels, out = s.out_channels, pixels = s.outputs(), size = in * out;
  if (s.channels_last) {
    return multiply_on_threads({.rows = out,
                                .columns = in,
                                .depth = s.images * pixels,
                                .a = {dy, 1, out},
                                .b = {x, in, 1},
                                .out = dweight});
  }
  const int64_t parts = image_parts(s);
  const Scratch sums(parts * size);
  // The second factor is transposed for each image, so it should be the smaller.
  const bool flipped = in > out;
  for_each_part(parts, [&](int64_t part) {
    for (int64_t first = part * s.images / parts, image = first;
         image < (part + 1) * s.images / parts; ++image) {
      const float *values = x + image * in * pixels, *slopes = dy + image * out * pixels;
      multiply_on_threads({.rows = flipped ? in : out,
                           .columns = flipped ? out : in,
                           .depth = pixels,
                           .a = {flipped ? values : slopes, pixels, 1},
                           .b = {flipped ? slopes : values, 1, pixels},
                           .out = sums.get() + part * size,
                           .epilogue = {.accumulate = image > first}});
    }
  });
  float* total = sums.get();
  for (int64_t part = 1; part < parts; ++part)
    std::transform(total, total + size, total + part * size, total, std::plus());
  for (int64_t k = 0; k < out; ++k) {
    for (int64_t c = 0; c < in; ++c)
      dweight[k * in + c] = total[flipped ? c * out + k : k * in + c];
  }
}

}  // namespace tutti::ops::cpu
