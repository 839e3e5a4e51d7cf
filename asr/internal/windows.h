#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tutti/asr/corpus/utterance.h"
#include "tutti/audio/internal/block_reader.h"

namespace tutti::asr::internal {

// A part of a recording.
struct Window {
  size_t recording = 0;
  // In samples from the start of the recording.
  int64_t start = 0;
  at::Tensor wave = {};  // [samples]
  bool last = false;
  // If it is not empty, the recording cannot be read further. It starts with the path.
  std::string error = {};
};

// Goes through recordings of any length, and never holds much more than a window of them. Long ones
// are cut where the second half of a window is quietest.
class WindowReader {
 public:
  WindowReader(std::span<const Utterance> recordings, int64_t sample_rate, int64_t window_seconds);

  bool ended() const { return recording_ == recordings_.size(); }
  Window next();

 private:
  void fill();

  std::span<const Utterance> recordings_;
  int64_t rate_;
  int64_t most_;
  size_t recording_ = 0;
  std::optional<audio::internal::File> file_;
  std::optional<audio::internal::BlockReader> reader_;
  std::vector<float> pending_;
  int64_t start_ = 0;
};

}  // namespace tutti::asr::internal
