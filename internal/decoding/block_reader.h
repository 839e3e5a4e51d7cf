#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "tutti/internal/decoding/decoder.h"
#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/resampler.h"

namespace tutti::decoding {

struct OffsetPastEnd : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A time range of a file at another rate, as audio::read gives it, but in as little memory as the
// caller likes. Throws as Decoder does.
class BlockReader {
 public:
  // A rate of zero keeps the one that the file starts with. The file must outlive it.
  BlockReader(const File& file, int64_t sample_rate, double offset_seconds,
              std::optional<double> duration_seconds, const Choice& choice = {});

  int64_t sample_rate() const { return rate_; }
  bool ended() const { return ended_; }

  // Until it has ended: the next samples, maybe none, or all that are left.
  Samples next();
  Samples rest();

  // What the user should hear about the samples so far, in words that follow the file's name. Ask
  // once it has ended, and pass it on.
  std::optional<std::string> warning() const;

 private:
  // At the rate of the current section.
  int64_t samples_in(double seconds) const;
  // False at the end.
  bool decode_block();

  Decoder decoder_;
  int64_t rate_;
  Resampler resampler_;
  int64_t left_ = 0;
  bool ended_ = false;
};

}  // namespace tutti::decoding
