#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "tutti/internal/ops/fused.h"

namespace tutti::ops {

// shift + the sum over t of terms[t] * scales[:, t], in one pass. The T terms are [B, H, W, C];
// `scales` is [B, T, C] and `shift` [B, C], or both have one row for all images.
at::Tensor mix(const std::vector<at::Tensor>& terms, const at::Tensor& scales,
               const at::Tensor& shift);

// The operator behind it, for the back ends.
struct Mix {
  // The other terms follow the first.
  enum Input { kScales, kShift, kTerms };

  Tensors reference(const Tensors& in) const;
};

}  // namespace tutti::ops
