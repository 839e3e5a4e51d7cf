#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/model/stored_weights.h"
#include "tutti/internal/ops/packed/linear.h"

namespace tutti::asr::internal {

// A Conformer block in eval mode, as encoder/blocks.cc defines it. The frames of several clips lie
// one after another, so no work goes to padding. Thread-safe.
class FrozenBlock {
 public:
  FrozenBlock() = default;
  // Takes the weights whose names start with `prefix`. `positions` are the relative_positions of
  // the longest clip that it will get.
  FrozenBlock(const ConformerOptions& options, StoredWeights& weights, const std::string& prefix,
              const at::Tensor& positions, ops::Packing packing);

  // [all frames, width] -> the same. Overwrites x. Every clip has a frame.
  at::Tensor forward(const at::Tensor& x, at::IntArrayRef frames) const;

 private:
  struct Norm {
    at::Tensor weight, bias;
    at::Tensor operator()(const at::Tensor& x) const;
  };
  // Each of the four parts is norm, expand, a step of its own, and contract.
  struct Part {
    Norm norm;
    ops::PackedLinear expand, contract;
  };

  at::Tensor attend(const at::Tensor& query_key_value, at::IntArrayRef frames) const;
  at::Tensor convolve(const at::Tensor& gated, at::IntArrayRef frames) const;

  Part first_half_, attention_, convolution_, second_half_;
  Norm norm_;
  at::Tensor distances_;  // The projected positions.
  at::Tensor content_bias_, position_bias_;
  // The depthwise convolution with BatchNorm folded in: [taps, width] and [width].
  at::Tensor taps_, shift_;
};

}  // namespace tutti::asr::internal
