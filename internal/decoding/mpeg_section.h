#pragma once

#include <memory>

#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/section.h"

namespace tutti::decoding {

// The first section of an MP3 or MP2 file, or null for any other format. libsndfile has the same
// decoder, libmpg123, but stops at an estimated length and at the first join.
std::unique_ptr<Section> open_mpeg_section(const File& file);

}  // namespace tutti::decoding
