#pragma once

#include <cstdint>
#include <vector>

namespace tutti::asr {

// What a decoder heard in one clip.
struct Hypothesis {
  std::vector<int64_t> tokens;
  // The encoder frame at which each token was emitted.
  std::vector<int64_t> frames;
  // Of the alignments of these tokens that the search kept.
  double log_probability = 0;
  // The frames that each token lasts. Empty unless the model predicts them.
  std::vector<int64_t> durations = {};
};

}  // namespace tutti::asr
