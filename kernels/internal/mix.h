#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace tutti::kernels::internal {

// shift + the sum over t of terms[t] * scales[:, t], in one pass. The T terms are [B, H, W, C];
// `scales` is [B, T, C] and `shift` [B, C], or both have one row for all images.
at::Tensor mix(const std::vector<at::Tensor>& terms, const at::Tensor& scales,
               const at::Tensor& shift);

}  // namespace tutti::kernels::internal
