#include "tutti/internal/ops/stock/unfolded.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cstdint>
#include <functional>

#include "tutti/internal/ops/cpu/product.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/stock/vectors/scratch.h"

namespace tutti::ops::stock {
namespace {

using cpu::Sliding;

// The outputs whose tap lies inside the image, and that tap's input for output 0.
struct Inside {
  Inside(const cpu::Axis& axis, int64_t tap)
      : shift(tap * axis.dilation - axis.padding),
        begin(std::max<int64_t>(axis.stride - 1 - shift, 0) / axis.stride),
        end(std::min(axis.outputs(),
                     std::max<int64_t>(axis.inputs + axis.stride - 1 - shift, 0) / axis.stride)) {}

  int64_t shift, begin, end;
};

// One image's windows as a matrix [channels * taps, outputs].
class Windows {
 public:
  explicit Windows(const Sliding& shape)
      : s_(shape),
        memory_(shape.is_pointwise() ? 0 : shape.channels * shape.taps() * shape.outputs()) {
    memory_.zero();
  }

  const float* of(const float* image) const {
    if (s_.is_pointwise()) return image;
    pair_up(image, [](float pixel, float& entry) { entry = pixel; });
    return memory_.get();
  }

  // Lets `fill` write the matrix, and adds each entry to its pixel.
  void fold_into(float* image, c10::function_ref<void(float*)> fill) const {
    if (s_.is_pointwise()) return fill(image);
    fill(memory_.get());
    std::fill_n(image, s_.channels * s_.inputs(), 0.0F);
    pair_up(image, [](float& pixel, float entry) { pixel += entry; });
  }

 private:
  template <class Float, class Visit>
  void pair_up(Float* image, const Visit& visit) const {
    // The compiler vectorises the loop if it knows the stride.
    if (s_.columns.stride == 1) return pair_up(image, visit, std::integral_constant<int64_t, 1>());
    if (s_.columns.stride == 2) return pair_up(image, visit, std::integral_constant<int64_t, 2>());
    pair_up(image, visit, s_.columns.stride);
  }

  template <class Float, class Visit, class Stride>
  void pair_up(Float* image, const Visit& visit, Stride stride) const {
    const int64_t width = s_.columns.outputs(), outputs = s_.outputs();
    for (int64_t tap = 0; tap < s_.taps(); ++tap) {
      const Inside rows(s_.rows, tap / s_.columns.taps), columns(s_.columns, tap % s_.columns.taps);
      for (int64_t c = 0; c < s_.channels; ++c) {
        for (int64_t y = rows.begin; y < rows.end; ++y) {
          Float* __restrict pixels =
              image + c * s_.inputs() + (y * s_.rows.stride + rows.shift) * s_.columns.inputs;
          float* __restrict entries = memory_.get() + (c * s_.taps() + tap) * outputs + y * width;
          for (int64_t x = columns.begin; x < columns.end; ++x)
            visit(pixels[x * stride + columns.shift], entries[x]);
        }
      }
    }
  }

  const Sliding& s_;
  cpu::Scratch memory_;
};

// Threads take whole images if there are enough, and else share each product.
class ImageParts {
 public:
  explicit ImageParts(const Sliding& shape)
      : s_(shape), count_(shape.images >= at::get_num_threads() ? at::get_num_threads() : 1) {}

  int64_t count() const { return count_; }
  int64_t first_image(int64_t part) const { return part * s_.images / count_; }
  void multiply(const cpu::Product& product) const {
    count_ > 1 ? cpu::multiply(product) : cpu::multiply_on_threads(product);
  }

  void run(c10::function_ref<void(const Windows&, int64_t part, int64_t image)> work) const {
    cpu::for_each_part(count_, [&](int64_t part) {
      const Windows windows(s_);
      for (int64_t image = first_image(part); image < first_image(part + 1); ++image)
        work(windows, part, image);
    });
  }

 private:
  const Sliding& s_;
  int64_t count_;
};

}  // namespace

void unfolded(const Sliding& s, const float* x, const float* weight, const float* bias, float* y) {
  const int64_t depth = s.channels * s.taps(), outputs = s.outputs();
  const ImageParts parts(s);
  parts.run([&](const Windows& windows, int64_t, int64_t image) {
    float* out = y + image * s.out_channels * outputs;
    for (int64_t k = 0; bias != nullptr && k < s.out_channels; ++k)
      std::fill_n(out + k * outputs, outputs, bias[k]);
    parts.multiply({.rows = s.out_channels,
                    .columns = outputs,
                    .depth = depth,
                    .a = {weight, depth, 1},
                    .b = {windows.of(x + image * s.channels * s.inputs()), outputs, 1},
                    .out = out,
                    .accumulate = bias != nullptr});
  });
}

void unfolded_input_gradient(const Sliding& s, const float* dy, const float* weight, float* dx) {
  const int64_t depth = s.channels * s.taps(), outputs = s.outputs();
  const ImageParts parts(s);
  parts.run([&](const Windows& windows, int64_t, int64_t image) {
    windows.fold_into(dx + image * s.channels * s.inputs(), [&](float* out) {
      parts.multiply({.rows = depth,
                      .columns = outputs,
                      .depth = s.out_channels,
                      .a = {weight, 1, depth},
                      .b = {dy + image * s.out_channels * outputs, outputs, 1},
                      .out = out});
    });
  });
}

void unfolded_weight_gradient(const Sliding& s, const float* x, const float* dy, float* dweight) {
  const int64_t depth = s.channels * s.taps(), outputs = s.outputs(), size = depth * s.out_channels;
  const ImageParts parts(s);
  const cpu::Scratch sums(parts.count() * size);
  // The second factor is transposed for each image, so it should be the smaller.
  const bool flipped = depth > s.out_channels;
  parts.run([&](const Windows& windows, int64_t part, int64_t image) {
    const float* in = windows.of(x + image * s.channels * s.inputs());
    const float* out = dy + image * s.out_channels * outputs;
    parts.multiply({.rows = flipped ? depth : s.out_channels,
                    .columns = flipped ? s.out_channels : depth,
                    .depth = outputs,
                    .a = {flipped ? in : out, outputs, 1},
                    .b = {flipped ? out : in, 1, outputs},
                    .out = sums.get() + part * size,
                    .accumulate = image > parts.first_image(part)});
  });
  float* total = sums.get();
  for (int64_t part = 1; part < parts.count(); ++part)
    std::transform(total, total + size, total + part * size, total, std::plus());
  for (int64_t k = 0; k < s.out_channels; ++k) {
    for (int64_t i = 0; i < depth; ++i)
      dweight[k * depth + i] = total[flipped ? i * s.out_channels + k : k * depth + i];
  }
}

}  // namespace tutti::ops::stock
