#pragma once

#include <array>
#include <cstdint>

namespace tutti::ops::cpu {

// How a window moves along one axis of an image.
struct Axis {
  int64_t inputs = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  // More padding after the end.
  int64_t further = 0;

  int64_t reach() const { return (taps - 1) * dilation; }
  int64_t padded() const { return inputs + 2 * padding + further; }
  int64_t outputs() const { return (padded() - reach() - 1) / stride + 1; }
  bool is_valid() const {
    return inputs > 0 && taps > 0 && stride > 0 && padding >= 0 && dilation > 0 &&
           padded() > reach();
  }
  // With a stride of 1, the gradient of the input is a convolution too, with the taps reversed.
  bool is_reversible() const { return stride == 1 && padding + further <= reach(); }
  Axis reversed() const { return {outputs(), taps, 1, reach() - padding, dilation, -further}; }
};

// A convolution or pooling of contiguous images [images, channels, slices, rows, columns], or of
// the same with the channels last.
struct Sliding {
  int64_t images;
  int64_t channels;
  int64_t out_channels;
  Axis slices{};
  Axis rows{};
  Axis columns{};
  bool channels_last = false;

  std::array<Axis, 3> axes() const { return {slices, rows, columns}; }
  int64_t inputs() const { return slices.inputs * rows.inputs * columns.inputs; }
  int64_t outputs() const { return slices.outputs() * rows.outputs() * columns.outputs(); }
  int64_t taps() const { return slices.taps * rows.taps * columns.taps; }
  int64_t strides() const { return slices.stride * rows.stride * columns.stride; }
  // Whether it has one slice, a float holds every pixel's number, and 32 bits the offset of its
  // vector.
  bool has_small_planes() const {
    return slices.padded() == 1 &&
           static_cast<double>(rows.padded()) * static_cast<double>(columns.padded()) <= 0x1p22;
  }
  bool is_pointwise() const { return taps() == 1 && strides() == 1 && outputs() == inputs(); }
};

}  // namespace tutti::ops::cpu
