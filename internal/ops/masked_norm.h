#pragma once

#include <ATen/core/Tensor.h>

#include "tutti/internal/ops/fused.h"

// BatchNorm of the valid rows of x, [N, C], in three steps, between which a caller can bring in the
// rest of a divided batch. `padding` is bool [N], true for rows to ignore, whatever they hold.
//
// The moments count as constants, with m the mean and s = sqrt(variance + eps). What that misses
// of the gradient goes through the pull, two sums over the valid rows:
//
//   pull[0] = -sum(x - m) / count        pull[1] = -sum((x - m)^2) / (2 s count)
//
// Both are counted from their present values, so they are zero, and only their gradient matters.
namespace tutti::ops {

// [3, C], at least float32: the mean, the biased variance and the count. It has no gradient.
at::Tensor masked_moments(const at::Tensor& x, const at::Tensor& padding);

// What the other two steps share. The moments may cover more rows than x has.
struct MaskedRows {
  at::Tensor padding;
  at::Tensor moments;
  double eps;
};

// [2, C]: the part of the pull that comes from x.
at::Tensor moment_pull(const at::Tensor& x, const MaskedRows& rows);

// x's shape and type, with zeros in the padding. `pull` is that of all rows, or undefined if x
// needs no gradient.
at::Tensor masked_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                       const at::Tensor& pull, const MaskedRows& rows);

// Whether kernels serve the steps for these tensors, of which x is the first.
bool has_masked_norm_kernels(at::TensorList tensors);

// For the back ends. Their tensors are contiguous.
struct MaskedMomentsKernel {
  decltype(&masked_moments) measure;
};

struct MomentPull : MaskedRows {
  Tensors reference(const Tensors& in) const;
};

struct MaskedNorm : MaskedRows {
  enum Input { kX, kWeight, kBias, kPull };

  Tensors reference(const Tensors& in) const;
};

}  // namespace tutti::ops
