#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>

#include "tutti/internal/ops/fused.h"

namespace tutti::ops {

// at::conv2d for images [B, H, W, C], to pass to run_fused. Its result may be changed in place.
// Unlike oneDNN, the CPU's kernel compiles nothing for a new shape, which nearly every batch of
// speech has.
struct Convolution {
  // The bias may be undefined.
  enum Input { kX, kWeight, kBias };

  Tensors reference(const Tensors& in) const;
  static size_t results() { return 1; }

  int64_t stride = 1;
  int64_t padding = 0;
  int64_t groups = 1;
};

}  // namespace tutti::ops
