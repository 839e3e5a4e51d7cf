#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "tutti/internal/ops/fused.h"

// Dropout of x [B, ...] with probability p, below 1. An element's fate depends on its row's key
// (see row_keys.h) and its index in the row, so padding at the end of axis 1 changes nothing. The
// back ends keep no mask for backward.
namespace tutti::ops {

at::Tensor counter_dropout(const at::Tensor& x, double p);

// dropout(silu(x)), in one pass.
at::Tensor silu_dropout(const at::Tensor& x, double p);

// base + weight * dropout(x), in one pass. Both have the same shape.
at::Tensor add_dropout(const at::Tensor& base, const at::Tensor& x, double weight, double p);

// The operator behind all three, for the back ends.
struct Dropout {
  // The base may be undefined.
  enum Input { kX, kBase };

  Tensors reference(const Tensors& in) const;

  double p = 0;
  double weight = 1;
  bool silu = false;
  // One for each row. Empty if nothing is dropped, or if LibTorch's own dropout serves.
  std::vector<uint64_t> keys{};
};

}  // namespace tutti::ops
