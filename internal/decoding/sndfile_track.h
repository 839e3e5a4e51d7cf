#pragma once

#include <memory>

#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/track.h"

namespace tutti::decoding {

// Decodes with libsndfile, and through ffmpeg what that cannot open. Throws if neither can.
std::unique_ptr<Track> open_sndfile_track(File file);

}  // namespace tutti::decoding
