#pragma once

#include <cstdint>
#include <optional>

#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/starts.h"

// MPEG's transport and program streams may change their clock and their tracks at any point, and
// ffmpeg reports neither.
namespace tutti::decoding {

// In the transport stream from `start` to `end`: the first table that has replaced all audio tracks
// by others. ffmpeg would read only up to there.
std::optional<Start> find_new_tracks(const File& file, const Start& start, int64_t end);

// A step in the audio's time stamps of over so many seconds is a new clock, and no gap. It is
// infinite if the picture keeps one clock throughout.
double new_clock_seconds(const File& stream);

}  // namespace tutti::decoding
