#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tutti/internal/decoding/tracks.h"

namespace tutti::decoding {

// What ffmpeg has said so far, with the arguments that Ffmpeg gives it.
struct FfmpegLog {
  // Absent if it could not open the file.
  std::optional<Tracks> tracks;
  // From the start of the file's clock to the track's first sample.
  double lead_seconds = 0;
  // A gap in the time stamps that was too long to fill, and at which the audio stops.
  std::optional<double> gap_seconds;
  // The first error, which has the cause.
  std::string error;
};

FfmpegLog parse_ffmpeg_log(std::string_view text);

}  // namespace tutti::decoding
