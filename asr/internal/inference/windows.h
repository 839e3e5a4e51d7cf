#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "tutti/asr/internal/inference/pauses.h"

namespace tutti::asr::internal {

// A part of a recording that the model can take.
struct Window {
  // In samples from the start of the recording. The last one ends where the recording does.
  int64_t start = 0;
  at::Tensor wave = {};  // [samples], maybe none
  bool last = false;
};

// Cuts one recording of any length into windows, and never holds much more than one. Long pauses
// are left out, because a model finds words in them. Speech that does not fit a window is cut where
// the second half of that is quietest.
class WindowCutter {
 public:
  WindowCutter(int64_t sample_rate, int64_t window_seconds);

  // While it is hungry, give it more samples, or say that there are none.
  bool hungry() const;
  void push(std::span<const float> samples);
  void finish();

  Window next();

 private:
  void drop(int64_t count);
  void skip_gap();

  int64_t rate_;
  int64_t most_;
  PauseFinder pauses_;
  std::vector<float> pending_;
  int64_t start_ = 0;
  bool finished_ = false;
};

}  // namespace tutti::asr::internal
