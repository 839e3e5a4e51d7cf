#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tutti/internal/decoding/downmix.h"
#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/parts.h"
#include "tutti/internal/decoding/section.h"
#include "tutti/internal/decoding/tracks.h"

namespace tutti::decoding {

// Decodes a file to mono, section by section and block by block, so that no size in a header
// decides an allocation. Throws std::runtime_error with a message that is meant to follow the
// file's name.
class Decoder {
 public:
  // The file must outlive it.
  Decoder(const File& file, const Choice& choice);

  // Of the current section.
  int64_t sample_rate() const { return section_->sample_rate(); }
  int64_t position() const { return position_; }
  // The position in the whole file.
  double seconds() const {
    return earlier_seconds_ + static_cast<double>(position_) / sample_rate();
  }
  // When channels were first inverted, since they would have cancelled each other.
  std::optional<double> inverted_at() const { return inverted_at_; }
  // The tracks, if there were several and the caller chose none.
  const std::optional<Tracks>& unchosen_tracks() const { return unchosen_tracks_; }

  // Goes forward to `sample`, or to the section's end if that comes first.
  void skip_to(int64_t sample);

  // Up to `most` samples, which last until the next call. Empty at the section's end.
  std::span<const float> next(int64_t most);

  // From the end of one section, goes to the start of the next. False if there is none.
  bool next_section();

 private:
  // Goes before a message about the current part.
  std::string part_name() const;
  std::unique_ptr<Section> open_part() const;
  void start(std::unique_ptr<Section> section);
  // Fills the block with up to `most` samples of each channel, and returns how many.
  int64_t fill(int64_t most);
  void make_mono(int64_t count);

  const File& file_;
  Choice choice_;
  std::vector<Part> parts_;
  size_t part_ = 0;
  std::unique_ptr<Section> section_;
  std::optional<Downmix> downmix_;
  std::vector<float> block_;
  int64_t position_ = 0;
  bool ended_ = false;
  double earlier_seconds_ = 0;
  std::optional<double> inverted_at_;
  std::optional<Tracks> unchosen_tracks_;
};

}  // namespace tutti::decoding
