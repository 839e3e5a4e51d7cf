#pragma once

#include <cstdint>

// The settings of the image operators. They stand apart so that code without LibTorch can use them.
namespace tutti::ops {

// A square window that slides over an image, and gives ceil(H / stride) rows.
struct Geometry {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // 0 centres the first window on the first pixel; 1 on the second of the second row.
  int64_t offset = 0;

  int64_t reach() const { return size / 2 * dilation; }
  int64_t outputs(int64_t inputs) const { return (inputs + stride - 1) / stride; }
};

// kLinear is a pointwise product alone, with no ReLU before it.
enum class Filter { kSeparable, kLinear, kMaximum, kAverage };

}  // namespace tutti::ops
