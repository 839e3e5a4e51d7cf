#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/model/stored_weights.h"
#include "tutti/internal/ops/packed/linear.h"
#include "tutti/internal/ops/packed/vectors/filters.h"

namespace tutti::asr::internal {

// The subsampling of encoder/subsampling.cc for one clip, with the channels last. Thread-safe.
class FrozenFront {
 public:
  FrozenFront() = default;
  FrozenFront(const ConformerOptions& options, StoredWeights& weights);

  // [T, bands] -> [T', width], for a T' of at least 1.
  at::Tensor forward(const at::Tensor& features) const;

 private:
  // A full convolution is only a linear layer, on each 3x3 patch.
  struct Stage {
    at::Tensor taps, bias;
    ops::PackedLinear linear;

    ops::cpu::Filter filter() const;
  };

  at::Tensor first_two(const at::Tensor& features) const;
  at::Tensor halve(const Stage& stage, const at::Tensor& x) const;
  at::Tensor patches(const at::Tensor& x) const;

  int64_t channels_ = 0;
  bool padded_ = true;
  bool depthwise_ = false;
  std::vector<Stage> stages_;
  ops::PackedLinear projection_;
};

}  // namespace tutti::asr::internal
