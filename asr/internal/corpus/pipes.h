#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tutti::asr::internal {

// What a command in Kaldi's wav.scp would have decoded.
struct PipeSource {
  std::string path;
  std::optional<int64_t> channel = std::nullopt;
};

// For a command such as "flac -c -d -s a.flac |", which does no more than decode one file. Nothing
// for any other command, such as one that changes the audio or needs a shell.
std::optional<PipeSource> source_of_pipe(std::string_view command);

}  // namespace tutti::asr::internal
