#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Word and character error rates. They come from the shortest alignment between a reference and
// what was heard.
namespace tutti::asr::internal {

// A word of the reference and one of the hypothesis. Either is empty where it has none.
struct AlignedWord {
  std::string said;
  std::string heard;
};

// Errors, summed over any number of clips.
struct Score {
  int64_t substitutions = 0;
  int64_t deletions = 0;
  int64_t insertions = 0;
  int64_t character_errors = 0;
  // In the references. The spaces between words are characters too.
  int64_t words = 0;
  int64_t characters = 0;

  // Counts one clip, and returns an alignment with the fewest errors. Unless `exact`, case and
  // punctuation are ignored.
  std::vector<AlignedWord> add(std::string_view reference, std::string_view hypothesis,
                               bool exact = false);
  Score& operator+=(const Score& other);

  int64_t word_errors() const { return substitutions + deletions + insertions; }
  // In percent. With no reference, they count as if it had one word or character.
  double wer() const;
  double cer() const;

  // Two lines, for WER and CER.
  std::string summary() const;
};

// Three lines that put the words above one another, and mark the errors with S, D and I.
std::string show_alignment(const std::vector<AlignedWord>& words);

}  // namespace tutti::asr::internal
