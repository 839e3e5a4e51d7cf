#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/text/hotwords.h"
#include "tutti/internal/ops/cpu/product/packed_linear.h"

namespace tutti::asr::internal {

// What the searches make of a log-probability that is not finite.
inline constexpr double kBrokenScore = -1e9;

struct SearchOptions {
  // NOLINTNEXTLINE(google-explicit-constructor): most callers have only a beam.
  SearchOptions(int64_t beam = 1, const Hotwords* hotwords = nullptr)
      : beam(beam), hotwords(hotwords) {}

  const Hotwords& hot() const {
    static const Hotwords none;
    return hotwords != nullptr ? *hotwords : none;
  }

  // 1 is greedy. Hypotheses within a hot word are kept beside these.
  int64_t beam;
  const Hotwords* hotwords;
};

// What turns the encoder's frames, [B, T, width], into tokens. The blank is the last class. Lengths
// are on the host, because reading them from a device would wait for it.
class Head : public torch::nn::Module {
 public:
  // Each row's negative log-likelihood, [B]. targets are [B, any] on the head's device. A row whose
  // target cannot fit its frames has a loss of zero and no gradient.
  virtual at::Tensor loss(const at::Tensor& encoded, at::IntArrayRef frames,
                          const at::Tensor& targets, at::IntArrayRef target_lengths) = 0;

  // Call it without gradients.
  virtual std::vector<Hypothesis> decode(const at::Tensor& encoded, at::IntArrayRef frames,
                                         const SearchOptions& search) = 0;

  // Trades the weights for packed ones. Then only decode() works, on the CPU, from any threads.
  virtual void freeze(ops::Packing packing) = 0;
};

}  // namespace tutti::asr::internal
