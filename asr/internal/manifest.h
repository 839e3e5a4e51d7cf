#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tutti::asr::internal {

// A clip as a corpus lists it.
struct Utterance {
  std::filesystem::path audio;
  std::string text = {};
  double offset_seconds = 0;
  // Absent for a clip that runs to the end of its file.
  std::optional<double> duration_seconds = std::nullopt;
  int64_t line = 0;
};

// Reads a JSON Lines manifest of up to 256 MiB; docs/asr.md gives the format. Opens no audio.
// Throws std::runtime_error if it lists nothing or has bad lines, which it gives by number.
std::vector<Utterance> read_manifest(const std::filesystem::path& manifest);

// Unless `faults` is empty, throws std::runtime_error with every line's number and the first ten
// reasons.
void refuse_bad_lines(const std::filesystem::path& manifest,
                      const std::map<int64_t, std::string>& faults);

}  // namespace tutti::asr::internal
