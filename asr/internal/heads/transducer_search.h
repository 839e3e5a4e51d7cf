#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/heads/transducer_design.h"

// The beam search of the transducer. It knows no model: the caller scores each round's hypotheses
// in one batch.
namespace tutti::asr::internal {

// How a hypothesis came from one of the last round's, and where it now stands.
struct SearchMove {
  // In the first round, 0 with a blank: the start.
  int64_t parent = 0;
  int64_t token = 0;
  int64_t row = 0;
  int64_t frame = 0;
};

// Gives the hypotheses' next log-probabilities: float32 [moves, classes + durations], contiguous,
// on the CPU.
using MoveScorer = std::function<at::Tensor(const std::vector<SearchMove>&)>;

// Alignment-length synchronous decoding (Saon et al. 2020), for all rows at once: in each round
// every hypothesis takes one move, and those with the same tokens and frame merge. A move always
// takes its likeliest duration. A beam of 1 is greedy.
std::vector<Hypothesis> transducer_search(at::IntArrayRef frames, int64_t blank, int64_t beam,
                                          const MoveScorer& score, const MoveRules& rules = {});

}  // namespace tutti::asr::internal
