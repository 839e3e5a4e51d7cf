#pragma once

#include <ATen/core/Tensor.h>

// Dropout of x [B, ...] with probability p, below 1. An element's fate depends on its row's key
// (see row_keys.h) and its index in the row, so padding at the end of axis 1 changes nothing. For
// float32 on the CPU no mask is kept for backward.
namespace tutti::kernels::internal {

at::Tensor counter_dropout(const at::Tensor& x, double p);

// dropout(silu(x)), in one pass.
at::Tensor silu_dropout(const at::Tensor& x, double p);

// base + weight * dropout(x), in one pass. Both have the same shape.
at::Tensor add_dropout(const at::Tensor& base, const at::Tensor& x, double weight, double p);

}  // namespace tutti::kernels::internal
