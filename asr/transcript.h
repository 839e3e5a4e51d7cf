#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// A recording's words with their times. It can be written as text, JSON or subtitles.
namespace tutti::asr {

// It lasts from the start of its first token to the end of its last, in seconds.
struct Word {
  std::string text;
  double start = 0;
  double end = 0;
  // From 0 to 1: the product of the probabilities that the model gave its tokens.
  double confidence = 1;
};

struct Transcript {
  std::vector<Word> words = {};
  double seconds = 0;
  // Both are empty or start with the path. With an error the file is unreadable, and there are no
  // words. A warning is worth showing to the user.
  std::string error = {};
  std::string warning = {};

  std::string text() const;
  // One line of JSON Lines, without its end.
  std::string json(std::string_view path) const;
  // SubRip subtitles, numbered from `first`.
  std::string srt(size_t first = 1) const;
  // WebVTT subtitles. Without the header, they can follow others.
  std::string vtt(bool with_header = true) const;
};

}  // namespace tutti::asr
