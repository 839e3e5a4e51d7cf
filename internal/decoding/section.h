#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tutti/internal/decoding/tracks.h"

namespace tutti::decoding {

// Audio of one rate and one number of channels, as a library decodes it. A file holds one section,
// or several if it was joined from others. Throws as Decoder does.
class Section {
 public:
  Section() = default;
  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;
  virtual ~Section() = default;

  virtual int64_t sample_rate() const = 0;
  virtual int64_t channels() const = 0;
  virtual Tracks tracks() const { return {}; }

  // Writes up to `most` samples of each channel, interleaved, and returns how many. After it has
  // returned 0, it must not be called again.
  virtual int64_t read(float* to, int64_t most) = 0;

  // Goes to `sample`, or to the end if that comes first, and returns where it is. Returns nothing
  // if the only way there is to decode.
  virtual std::optional<int64_t> seek(int64_t /*sample*/) { return std::nullopt; }

  // Once it has ended: the next section, in a format whose joins show only while decoding.
  virtual std::unique_ptr<Section> successor() { return nullptr; }
};

}  // namespace tutti::decoding
