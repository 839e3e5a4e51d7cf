#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace tutti::decoding {

// What to read of a file. Both count from 0.
struct Choice {
  // By default, all of them mixed.
  std::optional<int64_t> channel = std::nullopt;
  // Among the audio tracks. By default, the one that the file marks.
  std::optional<int64_t> track = std::nullopt;
};

// The audio tracks of a video or another container, such as one for each language.
struct Tracks {
  // For each, its language and whether it is marked as the default. Either may be unknown.
  std::vector<std::string> labels = {""};
  int64_t chosen = 0;
};

inline void require_one_of(int64_t count, int64_t wanted, const std::string& what) {
  if (wanted >= 0 && wanted < count) return;
  throw std::runtime_error("has no " + what + " " + std::to_string(wanted) + ": it has " +
                           std::to_string(count) + ", and they count from 0");
}

}  // namespace tutti::decoding
