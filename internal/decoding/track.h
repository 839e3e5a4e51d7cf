#pragma once

#include <cstdint>
#include <memory>
#include <optional>

namespace tutti::decoding {

// Audio of one rate and one number of channels, as a library decodes it. A file holds one track, or
// several if it was joined from others. Throws as Decoder does.
class Track {
 public:
  Track() = default;
  Track(const Track&) = delete;
  Track& operator=(const Track&) = delete;
  virtual ~Track() = default;

  virtual int64_t sample_rate() const = 0;
  virtual int64_t channels() const = 0;

  // Writes up to `most` samples of each channel, interleaved, and returns how many. After it has
  // returned 0, it must not be called again.
  virtual int64_t read(float* to, int64_t most) = 0;

  // Goes to `sample`, or to the end if that comes first, and returns where it is. Returns nothing
  // if the only way there is to decode.
  virtual std::optional<int64_t> seek(int64_t /*sample*/) { return std::nullopt; }

  // Once it has ended: the next track, in a format whose joins show only while decoding.
  virtual std::unique_ptr<Track> successor() { return nullptr; }
};

}  // namespace tutti::decoding
