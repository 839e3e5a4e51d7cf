#pragma once

#include <torch/types.h>

#include <cstdint>

#include "tutti/audio/internal/dsp/clips.h"

namespace tutti::audio::internal {

// The operator behind Griffin-Lim. Between iterations the waves are a `sum`, [B, span]: their
// frames after overlap_add(), not yet normalised or cut.
struct PhaseRetrieval {
  // For clips of `lengths`, which is [B], or [1] for all, in a batch of `frames`.
  PhaseRetrieval(const Framing& framing, const torch::Tensor& window, const torch::Tensor& lengths,
                 int64_t frames);

  // Complex [B, frames, bins] -> a sum.
  torch::Tensor synthesize(const torch::Tensor& spectrum) const;
  // A sum -> the clips with their padding, [B, span].
  torch::Tensor padded(const torch::Tensor& sum) const;
  // A sum -> a better one. `magnitudes` is [B, bins, frames], and zero past each clip's frames.
  // Each new spectrum loses `weight` times the one before it.
  torch::Tensor iterate(const torch::Tensor& sum, const torch::Tensor& magnitudes, int64_t n_iter,
                        double weight) const;

  Framing framing;
  torch::Tensor window;
  // Contiguous, with a row for each of the lengths: padded[i] is sum[sources[i]] * gain[i].
  torch::Tensor sources;
  torch::Tensor gain;
};

// What a back end provides. It is never asked for a gradient.
struct PhaseRetrievalKernel {
  bool (*fits)(const Framing& framing);
  torch::Tensor (*iterate)(const PhaseRetrieval& retrieval, const torch::Tensor& sum,
                           const torch::Tensor& magnitudes, int64_t n_iter, double weight);
};

}  // namespace tutti::audio::internal
