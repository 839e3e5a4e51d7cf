#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/heads/head.h"
#include "tutti/asr/internal/heads/transducer_design.h"

// The beam search of the transducer. It knows no model: the caller scores each round's hypotheses
// in one batch.
namespace tutti::asr::internal {

// The predictor after some tokens.
struct Prediction {
  // Null at the start, whose token is the blank. The scorer may let go of it.
  std::shared_ptr<Prediction> before;
  int64_t token = 0;
  // The scorer's, which fills it in when it first needs it.
  at::Tensor state{};
};

// Where a hypothesis stands. The one before its prediction has been scored.
struct SearchMove {
  Prediction* prediction = nullptr;
  int64_t row = 0;
  int64_t frame = 0;
};

// Gives the hypotheses' next log-probabilities: float32 [moves, classes + durations], contiguous,
// on the CPU.
using MoveScorer = std::function<at::Tensor(const std::vector<SearchMove>&)>;

// Searches all rows at once, frame by frame. Hypotheses compete with those on the same frame, and
// those with the same tokens merge, whatever durations brought them there. With durations the beam
// is 1.
std::vector<Hypothesis> transducer_search(at::IntArrayRef frames, int64_t blank,
                                          const SearchOptions& search, const MoveScorer& score,
                                          const MoveRules& rules = {});

}  // namespace tutti::asr::internal
