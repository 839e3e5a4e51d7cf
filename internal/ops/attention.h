#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "tutti/internal/ops/fused.h"

namespace tutti::ops {

// Transformer-XL's self-attention, between its projections. Returns [B, T, width].
//
//   query_key_value  [B, T, 3 * width]
//   distances        [2T - 1, width], for T - 1 down to -(T - 1)
//   the biases       [heads, width / heads]
//   padding          bool [B, T], true for keys to ignore
at::Tensor relative_attention(const at::Tensor& query_key_value, const at::Tensor& distances,
                              const at::Tensor& content_bias, const at::Tensor& position_bias,
                              const at::Tensor& padding);

// The operator behind it, for the back ends.
struct Attention {
  enum Input { kQueryKeyValue, kDistances, kContentBias, kPositionBias };

  // Queries are scored this many at a time. Without gradients, memory then grows only linearly with
  // the length, and a block needs few more distances than there are keys.
  static constexpr int64_t kQueriesInBlock = 256;

  Tensors reference(const Tensors& in) const;

  at::Tensor padding;  // Contiguous.
};

}  // namespace tutti::ops
