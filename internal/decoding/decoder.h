#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tutti/internal/decoding/downmix.h"
#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/parts.h"
#include "tutti/internal/decoding/track.h"

namespace tutti::decoding {

// Decodes a file to mono, track by track and block by block, so that no size in a header decides an
// allocation. Throws std::runtime_error with a message that is meant to follow the file's name.
class Decoder {
 public:
  // Gives that channel, or else all of them mixed. The file must outlive it.
  Decoder(const File& file, std::optional<int64_t> channel);

  // Of the current track.
  int64_t sample_rate() const { return track_->sample_rate(); }
  int64_t position() const { return position_; }
  // The position in the whole file.
  double seconds() const {
    return earlier_seconds_ + static_cast<double>(position_) / sample_rate();
  }
  // When channels were first inverted, since they would have cancelled each other.
  std::optional<double> inverted_at() const { return inverted_at_; }

  // Goes forward to `sample`, or to the track's end if that comes first.
  void skip_to(int64_t sample);

  // Up to `most` samples, which last until the next call. Empty at the track's end.
  std::span<const float> next(int64_t most);

  // From the end of one track, goes to the start of the next. False if there is none.
  bool next_track();

 private:
  std::unique_ptr<Track> open_part(size_t part) const;
  void start(std::unique_ptr<Track> track);
  // Fills the block with up to `most` samples of each channel, and returns how many.
  int64_t fill(int64_t most);
  void make_mono(int64_t count);

  const File& file_;
  std::optional<int64_t> channel_;
  // Empty for MP3, whose tracks find their successors themselves.
  std::vector<Part> parts_;
  size_t part_ = 0;
  std::unique_ptr<Track> track_;
  std::optional<Downmix> downmix_;
  std::vector<float> block_;
  int64_t position_ = 0;
  bool ended_ = false;
  double earlier_seconds_ = 0;
  std::optional<double> inverted_at_;
};

}  // namespace tutti::decoding
