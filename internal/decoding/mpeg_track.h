#pragma once

#include <memory>

#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/track.h"

namespace tutti::decoding {

// The first track of an MP3 or MP2 file, or null for any other format. libsndfile has the same
// decoder, libmpg123, but stops at an estimated length and at the first join. The file must outlive
// the track and its successors.
std::unique_ptr<Track> open_mpeg_track(const File& file);

}  // namespace tutti::decoding
