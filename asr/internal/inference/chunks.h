#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "tutti/asr/internal/corpus/utterance.h"
#include "tutti/asr/internal/inference/windows.h"
#include "tutti/internal/decoding/block_reader.h"

namespace tutti::asr::internal {

// A window of one of several recordings.
struct Chunk : Window {
  size_t recording = 0;
  // Both are words that follow the recording's name. With an error, it cannot be read further.
  std::string error = {};
  std::string warning = {};
};

// Decodes recordings one after another while it cuts them, so memory does not grow with their
// length.
class ChunkReader {
 public:
  ChunkReader(std::span<const Utterance> recordings, int64_t sample_rate, int64_t window_seconds,
              int64_t context_seconds = 0);

  bool ended() const { return recording_ == recordings_.size(); }
  Chunk next();

 private:
  Chunk read(const Utterance& recording);

  std::span<const Utterance> recordings_;
  int64_t rate_;
  WindowCutter fresh_cutter_;
  size_t recording_ = 0;
  std::optional<decoding::File> file_;
  std::optional<decoding::BlockReader> reader_;
  std::optional<WindowCutter> cutter_;
};

}  // namespace tutti::asr::internal
