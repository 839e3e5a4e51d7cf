#pragma once

#include <cstdint>

namespace tutti::ops::cpu {

// How a window moves along one axis of an image.
struct Axis {
  int64_t inputs = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  int64_t reach() const { return (taps - 1) * dilation; }
  int64_t padded() const { return inputs + 2 * padding; }
  int64_t outputs() const { return (padded() - reach() - 1) / stride + 1; }
  bool is_dense() const { return stride == 1 && padding == 0; }
  bool is_valid() const {
    return taps > 0 && stride > 0 && padding >= 0 && dilation > 0 && padded() > reach();
  }
  // With a stride of 1, the gradient of the input is a convolution too, with the taps reversed.
  bool is_reversible() const { return stride == 1 && padding <= reach(); }
  Axis reversed() const { return {outputs(), taps, 1, reach() - padding, dilation}; }
};

// A convolution or pooling of contiguous images [images, channels, rows, columns].
struct Sliding {
  int64_t images;
  int64_t channels;
  int64_t out_channels;
  Axis rows;
  Axis columns;

  int64_t inputs() const { return rows.inputs * columns.inputs; }
  int64_t outputs() const { return rows.outputs() * columns.outputs(); }
  int64_t taps() const { return rows.taps * columns.taps; }
  // Whether a float holds every pixel's number, and 32 bits the offset of its vector.
  bool has_small_planes() const {
    return static_cast<double>(rows.padded()) * static_cast<double>(columns.padded()) <= 0x1p22;
  }
  bool is_pointwise() const { return taps() == 1 && rows.is_dense() && columns.is_dense(); }
  bool is_reversible() const { return rows.is_reversible() && columns.is_reversible(); }
  Sliding reversed() const {
    return {images, out_channels, channels, rows.reversed(), columns.reversed()};
  }
};

}  // namespace tutti::ops::cpu
