#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <random>
#include <vector>

// Groups clips into batches by their lengths, so that little of a batch is padding. It sees only
// the lengths, never the audio.
namespace tutti::asr::internal {

// Indices into a list of clips.
using Batch = std::vector<int64_t>;

// A batch ends at either limit, but always holds a clip.
struct BatchLimits {
  int64_t clips = 32;
  int64_t padded_samples = 1 << 30;
};

// Every clip once, from the shortest to the longest.
std::vector<Batch> sorted_batches(const std::vector<int64_t>& lengths, const BatchLimits& limits);

// Every clip once, beside others of about its length. The batches are in a random order, and each
// goes from its shortest clip to its longest, so that a shard needs less padding than its batch.
std::vector<Batch> bucketed_batches(const std::vector<int64_t>& lengths, const BatchLimits& limits,
                                    std::mt19937_64& random);

// Rows of different lengths, on the CPU. There may be none.
struct Padded {
  at::Tensor values;   // [rows, at least the longest], padded with zeros
  at::Tensor lengths;  // [rows], int64
};

// The rows are vectors of that type.
Padded pad(const std::vector<at::Tensor>& rows, at::ScalarType type);

}  // namespace tutti::asr::internal
