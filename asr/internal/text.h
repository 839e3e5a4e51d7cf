#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::asr::internal {

// Splits UTF-8 text at white space, no-break and ideographic spaces included.
std::vector<std::string> split_words(std::string_view text);

// Word errors, summed over any number of clips.
struct WordErrors {
  int64_t errors = 0;  // Substitutions, deletions and insertions.
  int64_t words = 0;   // In the references.

  // Words are compared exactly, with their case and punctuation.
  void add(std::string_view reference, std::string_view hypothesis);

  // The word error rate. With no reference words, it counts as if there were one.
  double percent() const;
};

}  // namespace tutti::asr::internal
