#pragma once

#include <cmath>
#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

// Depthwise convolution and pooling of images [B, H, W, C]. Neighbouring threads take neighbouring
// channels. A gradient gathers from the windows that cover its element, so it needs no atomics.
namespace tutti::ops::cuda {

// An element of the input or the output.
struct ImagePlace {
  int64_t image;
  int row, column, channel;
};

// A window that slides over the input, with the settings of ops::Geometry.
struct SlidingWindow {
  TUTTI_DEVICE int64_t input_pixels() const { return images * height * width; }

  TUTTI_DEVICE ImagePlace locate(int64_t i, int rows, int columns) const {
    const int64_t pixel = i / channels, line = pixel / columns, image = line / rows;
    return {image, static_cast<int>(line - image * rows), static_cast<int>(pixel - line * columns),
            static_cast<int>(i - pixel * channels)};
  }
  TUTTI_DEVICE ImagePlace input_at(int64_t i) const { return locate(i, height, width); }
  TUTTI_DEVICE ImagePlace output_at(int64_t i) const { return locate(i, out_height, out_width); }

  // Calls visit(tap, index) for the input's elements in an output's window, row by row.
  template <class Visit>
  TUTTI_DEVICE void for_inputs(const ImagePlace& output, const Visit& visit) const {
    for (int down = 0; down < size; ++down) {
      for (int right = 0; right < size; ++right) {
        const int64_t index = input_under(output, down, right);
        if (index >= 0) visit(down * size + right, index);
      }
    }
  }

  // Calls visit(tap, output, index) for the output's elements whose windows hold an input's.
  template <class Visit>
  TUTTI_DEVICE void for_outputs(const ImagePlace& input, const Visit& visit) const {
    if (input.row < offset || input.column < offset) return;
    for (int down = 0; down < size; ++down) {
      const int row = window_at(input.row, down, out_height);
      for (int right = 0; row >= 0 && right < size; ++right) {
        const int column = window_at(input.column, right, out_width);
        if (column < 0) continue;
        visit(down * size + right, ImagePlace{input.image, row, column, input.channel},
              ((input.image * out_height + row) * out_width + column) * channels + input.channel);
      }
    }
  }

  // The index of the element under a tap, or -1 in the padding.
  TUTTI_DEVICE int64_t input_under(const ImagePlace& output, int down, int right) const {
    const int row = output.row * stride + shift_of(down);
    const int column = output.column * stride + shift_of(right);
    if (row < offset || row >= height || column < offset || column >= width) return -1;
    return ((output.image * height + row) * width + column) * channels + output.channel;
  }

  // Along one axis: which of the `windows` has its tap at that position, or -1.
  TUTTI_DEVICE int window_at(int position, int tap, int windows) const {
    const int centre = position - shift_of(tap), window = centre / stride;
    return centre >= 0 && window * stride == centre && window < windows ? window : -1;
  }

  TUTTI_DEVICE int shift_of(int tap) const { return offset + (tap - size / 2) * dilation; }

  int64_t images;
  int height, width, channels, out_height, out_width;
  int size, stride, dilation, offset;
};

// What a depthwise convolution reads: relu(x * scale + shift), and the weights [C, size, size].
struct DepthwiseInputs {
  TUTTI_DEVICE float before_relu(int64_t i, int channel) const {
    return scale ? x[i] * scale[channel] + shift[channel] : x[i];
  }
  TUTTI_DEVICE float activated(int64_t i, int channel) const {
    const float value = before_relu(i, channel);
    // Unlike fmaxf, this passes NaN on.
    return value < 0 ? 0 : value;
  }
  TUTTI_DEVICE float weight(int channel, int tap) const {
    return weights ? weights[int64_t{channel} * window.size * window.size + tap] : 1;
  }

  SlidingWindow window;
  // All but x may be null.
  Floats x, scale, shift, weights;
};

// A thread takes one element of the output.
struct ConvolveImages {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const ImagePlace place = in.window.output_at(thread.in_grid());
    if (place.image >= in.window.images) return;
    float sum = 0;
    in.window.for_inputs(place, [&](int tap, int64_t i) {
      sum += in.weight(place.channel, tap) * in.activated(i, place.channel);
    });
    out.set(thread.in_grid(), sum);
  }

  DepthwiseInputs in;
  Floats out;
};
TUTTI_KERNEL(ConvolveImages);

// The gradient of x, and the parts of the scale's and the shift's. A thread takes one channel of a
// part of the input's pixels.
struct ConvolveImagesBack {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t channels = in.window.channels, pixels = in.window.input_pixels();
    const int64_t part = thread.in_grid() / channels, begin = part * pixels_in_part;
    if (begin >= pixels) return;
    const auto channel = static_cast<int>(thread.in_grid() % channels);
    float by_scale = 0, by_shift = 0;
    for (int64_t pixel = begin; pixel < begin + pixels_in_part && pixel < pixels; ++pixel) {
      const int64_t i = pixel * channels + channel;
      const float slope = in.before_relu(i, channel) <= 0 ? 0 : gather(in.window.input_at(i));
      if (dx) dx.set(i, in.scale ? slope * in.scale[channel] : slope);
      by_scale += slope * in.x[i];
      by_shift += slope;
    }
    if (sums == nullptr) return;
    sums[2 * part * channels + channel] = by_scale;
    sums[(2 * part + 1) * channels + channel] = by_shift;
  }

  TUTTI_DEVICE float gather(const ImagePlace& input) const {
    float sum = 0;
    in.window.for_outputs(input, [&](int tap, const ImagePlace& /*output*/, int64_t i) {
      sum += in.weight(input.channel, tap) * dy[i];
    });
    return sum;
  }

  DepthwiseInputs in;
  Floats dy;
  // Either may be null. The sums are [parts, 2, channels].
  Floats dx;
  float* sums;
  int64_t pixels_in_part;
};
TUTTI_KERNEL(ConvolveImagesBack);

// The parts of the weights' gradient. A thread takes one weight, over a part of the output's lines,
// which are the rows of all images.
struct ConvolveImagesWeights {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const SlidingWindow& window = in.window;
    const int taps = window.size * window.size;
    const int64_t task = thread.in_grid() / window.channels, part = task / taps;
    const int64_t begin = part * lines_in_part, lines = window.images * window.out_height;
    if (begin >= lines) return;
    const auto channel = static_cast<int>(thread.in_grid() % window.channels);
    const auto tap = static_cast<int>(task % taps);
    const int down = tap / window.size, right = tap % window.size;
    float sum = 0;
    for (int64_t line = begin; line < begin + lines_in_part && line < lines; ++line) {
      ImagePlace place{line / window.out_height, static_cast<int>(line % window.out_height), 0,
                       channel};
      for (; place.column < window.out_width; ++place.column) {
        const int64_t i = window.input_under(place, down, right);
        if (i < 0) continue;
        sum += in.activated(i, channel) *
               dy[(line * window.out_width + place.column) * window.channels + channel];
      }
    }
    sums[(part * window.channels + channel) * taps + tap] = sum;
  }

  DepthwiseInputs in;
  Floats dy;
  // [parts, channels, size, size]
  float* sums;
  int64_t lines_in_part;
};
TUTTI_KERNEL(ConvolveImagesWeights);

// What pooling reads.
struct PoolInputs {
  // As in ATen, the first of equal values wins, but the last NaN.
  TUTTI_DEVICE int64_t largest(const ImagePlace& output) const {
    int64_t winner = -1;
    float most = 0;
    window.for_inputs(output, [&](int /*tap*/, int64_t i) {
      const float value = x[i];
      if (winner >= 0 && !(value > most) && !std::isnan(value)) return;
      winner = i;
      most = value;
    });
    return winner;
  }

  // How many elements of the window are not padding.
  TUTTI_DEVICE float area(const ImagePlace& output) const {
    float count = 0;
    window.for_inputs(output, [&](int /*tap*/, int64_t /*i*/) { ++count; });
    return count;
  }

  SlidingWindow window;
  Floats x;
  // Otherwise the average.
  bool maximum;
};

// A thread takes one element of the output.
struct PoolImages {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const ImagePlace place = in.window.output_at(thread.in_grid());
    if (place.image >= in.window.images) return;
    if (in.maximum) return out.set(thread.in_grid(), in.x[in.largest(place)]);
    float sum = 0;
    in.window.for_inputs(place, [&](int /*tap*/, int64_t i) { sum += in.x[i]; });
    out.set(thread.in_grid(), sum / in.area(place));
  }

  PoolInputs in;
  Floats out;
};
TUTTI_KERNEL(PoolImages);

// A thread takes one element of the input.
struct PoolImagesBack {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t own = thread.in_grid();
    const ImagePlace place = in.window.input_at(own);
    if (place.image >= in.window.images) return;
    const float value = in.x[own];
    float sum = 0;
    in.window.for_outputs(place, [&](int /*tap*/, const ImagePlace& output, int64_t i) {
      if (!in.maximum) {
        sum += dy[i] / in.area(output);
      } else if (!(value < y[i]) && in.largest(output) == own) {
        sum += dy[i];
      }
    });
    dx.set(own, sum);
  }

  PoolInputs in;
  // The output only spares most elements the search for a window's winner.
  Floats y, dy, dx;
};
TUTTI_KERNEL(PoolImagesBack);

}  // namespace tutti::ops::cuda
