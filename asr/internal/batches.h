#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "tutti/asr/internal/corpus.h"

namespace tutti::asr::internal {

// Indices into a list of clips.
using Batch = std::vector<int64_t>;

// A batch ends at either limit, but always holds a clip.
struct BatchLimits {
  int64_t clips = 32;
  int64_t padded_samples = 1 << 30;
};

// The clips' lengths in samples.
std::vector<int64_t> lengths_of(const std::vector<Clip>& clips);

// Every clip once, from the shortest to the longest.
std::vector<Batch> sorted_batches(const std::vector<int64_t>& lengths, const BatchLimits& limits);

// Every clip once, beside others of about its length. The batches and their order depend on the
// seed and the epoch alone, so every rank draws the same ones.
std::vector<Batch> bucketed_batches(const std::vector<int64_t>& lengths, const BatchLimits& limits,
                                    uint64_t seed, int64_t epoch);

// Stacks CPU vectors of type `type` into [rows, longest], padded with zeros and at least one wide,
// and their int64 lengths [rows]. There may be no rows.
std::pair<at::Tensor, at::Tensor> pad(const std::vector<at::Tensor>& rows, at::ScalarType type);

// pad() for the waves of a batch.
std::pair<at::Tensor, at::Tensor> pad_waves(const std::vector<Clip>& clips, const Batch& batch);

}  // namespace tutti::asr::internal
