#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tutti::asr {

// Tokens that spell a hot word.
struct Match {
  // As it was listed.
  std::string text;
  size_t first = 0;
  size_t last = 0;
};

// What a decoder heard in one clip.
struct Hypothesis {
  std::vector<int64_t> tokens;
  // The encoder frame at which each token was emitted.
  std::vector<int64_t> frames;
  // Of the alignments of these tokens that the search kept.
  double log_probability = 0;
  // The frames that each token lasts. Empty unless the model predicts them.
  std::vector<int64_t> durations = {};
  // Of each token, where it was emitted.
  std::vector<float> probabilities = {};
  std::vector<Match> matches = {};
};

}  // namespace tutti::asr
