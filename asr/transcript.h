#pragma once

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
  // SubRip subtitles.
  std::string srt() const;
};

}  // namespace tutti::asr
