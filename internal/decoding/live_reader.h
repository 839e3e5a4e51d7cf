#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "tutti/internal/decoding/block_reader.h"
#include "tutti/internal/decoding/file.h"

namespace tutti::decoding {

// Standard input at another rate. WAV from a pipe is decoded as it arrives. Other formats need the
// whole file, so they are first read to their end. Throws as Decoder does.
class LiveReader {
 public:
  LiveReader(int64_t sample_rate, const Choice& choice);
  ~LiveReader();

  // As BlockReader's.
  bool ended() const { return wave_ == nullptr && (!reader_ || reader_->ended()); }
  Samples next();
  std::optional<std::string> warning() const;

 private:
  class Wave;

  void read_rest();

  int64_t rate_;
  Choice choice_;
  std::unique_ptr<Wave> wave_;
  bool has_inverted_ = false;
  std::optional<File> file_;
  std::optional<BlockReader> reader_;
};

}  // namespace tutti::decoding
