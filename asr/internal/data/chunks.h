#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"
#include "tutti/internal/decoding/block_reader.h"

// Cuts recordings of any length into chunks that the model can take. Transcribing reads them one
// after another, so its memory does not grow with a recording.
namespace tutti::asr::internal {

// A part of a recording.
struct Chunk {
  size_t recording = 0;
  // In samples from the start of the recording.
  int64_t start = 0;
  at::Tensor wave = {};  // [samples]
  bool last = false;
  // If it is not empty, the recording cannot be read further. It starts with the path.
  std::string error = {};
};

// Goes through recordings of any length, and never holds much more than one chunk of them. A chunk
// fits the model's window, and a long recording is cut where the second half of that is quietest.
class ChunkReader {
 public:
  ChunkReader(std::span<const Utterance> recordings, int64_t sample_rate, int64_t window_seconds);

  bool ended() const { return recording_ == recordings_.size(); }
  Chunk next();

 private:
  void fill();

  std::span<const Utterance> recordings_;
  int64_t rate_;
  int64_t most_;
  size_t recording_ = 0;
  std::optional<decoding::File> file_;
  std::optional<decoding::BlockReader> reader_;
  std::vector<float> pending_;
  int64_t start_ = 0;
};

}  // namespace tutti::asr::internal
