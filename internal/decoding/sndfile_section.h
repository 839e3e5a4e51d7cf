#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/parts.h"
#include "tutti/internal/decoding/section.h"

namespace tutti::decoding {

// Decodes with libsndfile, and through ffmpeg what that cannot open. Throws if neither can. `track`
// is for ffmpeg. That also gets a part that is multiplexed, where libsndfile sees only one
// stream.
std::unique_ptr<Section> open_sndfile_section(File file, std::optional<int64_t> track,
                                              const Part& part);

}  // namespace tutti::decoding
