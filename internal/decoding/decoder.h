#pragma once

#include <sndfile.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tutti/internal/decoding/container.h"
#include "tutti/internal/decoding/ffmpeg.h"
#include "tutti/internal/decoding/file.h"

namespace tutti::decoding {

// Decodes a file to mono, block by block, so that no size in a header decides an allocation.
// Throws std::runtime_error with a message that is meant to follow the file's name.
class Decoder {
 public:
  explicit Decoder(const File& file);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  int64_t sample_rate() const { return info_.samplerate; }
  int64_t position() const { return position_; }

  // Goes forward to `sample`, or to the end if that comes first.
  void skip_to(int64_t sample);

  // Up to `most` samples, which last until the next call. Empty at the end.
  std::span<const float> next(int64_t most);

 private:
  // The file as libsndfile sees it.
  struct View {
    const File& file;
    int64_t size;
    Patch patch;
    int64_t offset = 0;
  };

  static SF_VIRTUAL_IO callbacks();
  void open_through_ffmpeg(const std::string& refusal);
  void check_end();

  View view_;
  std::unique_ptr<Ffmpeg> ffmpeg_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> sound_{nullptr, sf_close};
  std::vector<float> block_;
  int64_t position_ = 0;
  bool ended_ = false;
};

}  // namespace tutti::decoding
