#pragma once

#include <string>
#include <string_view>
#include <vector>

// A recording's words with their times. It can be written as text, JSON or subtitles.
namespace tutti::asr::internal {

// It lasts from the start of its first token's frame to the end of its last token's, in seconds.
struct Word {
  std::string text;
  double start = 0;
  double end = 0;
};

struct Transcript {
  std::vector<Word> words = {};
  double seconds = 0;
  // If it is not empty, the recording is unreadable and there are no words. It starts with the
  // path.
  std::string error = {};

  std::string text() const;
  // One line of JSON Lines, without its end.
  std::string json(std::string_view path) const;
  // SubRip subtitles.
  std::string srt() const;
};

}  // namespace tutti::asr::internal
