#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>

#include "tutti/asr/internal/encoder/frames.h"
#include "tutti/asr/internal/encoder/linear.h"

namespace tutti::asr::internal {

// For x [B, T, width]: [2T - 1, width], the distances T - 1 down to -(T - 1) as interleaved sines
// and cosines, with x's type and device.
at::Tensor relative_positions(const at::Tensor& x);

// Transformer-XL's self-attention. In each head, query i gives key j the score
//   ((q_i + content_bias) . k_j + (q_i + position_bias) . position(i - j)) / sqrt(head width).
class RelativeAttentionImpl : public torch::nn::Module {
 public:
  RelativeAttentionImpl(int64_t width, int64_t heads);

  // base + dropout(the attention of x), all [B, T, width].
  at::Tensor added_to(const at::Tensor& base, const at::Tensor& x, const Frames& frames,
                      double dropout);

  // `positions` are those of the longest clip that it will get.
  void freeze(ops::Packing packing, const at::Tensor& positions);

 private:
  Linear query_key_value_{nullptr};
  Linear position_{nullptr};
  Linear output_{nullptr};
  at::Tensor content_bias_;  // [heads, head width]
  at::Tensor position_bias_;
  // Once frozen, the projected positions.
  at::Tensor distances_;
};
TORCH_MODULE(RelativeAttention);

}  // namespace tutti::asr::internal
