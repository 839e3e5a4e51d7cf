#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/asr/internal/inference/pauses.h"

namespace tutti::asr::internal {

// From this place in a window on, its samples are the recording's from `start` on.
struct Piece {
  int64_t place;
  int64_t start;
};

// Pieces of a recording that the model can take at once.
struct Window {
  at::Tensor wave = {};  // [samples], maybe none
  std::vector<Piece> pieces = {};
  // The samples after this many are only context, and the next window starts with them.
  int64_t own = 0;
  // In the last one, the samples of the whole recording.
  std::optional<int64_t> total = std::nullopt;

  // Where the samples from `begin` to `end` lie in the recording. They are kept within one piece.
  std::pair<int64_t, int64_t> in_recording(int64_t begin, int64_t end) const;
};

// Cuts one recording of any length into windows, and never holds much more than one. Long pauses
// are left out, because a model finds words in them. What lies between them shares a window,
// because a model mishears a word or two without others around. A window ends in its second half:
// at a pause that was left out, or else where that half is quietest.
class WindowCutter {
 public:
  WindowCutter(int64_t sample_rate, int64_t window_seconds, int64_t context_seconds);

  // While it is hungry, give it more samples, or say that there are none.
  bool hungry() const;
  void push(std::span<const float> samples);
  void finish();

  Window next();

  // All of that, for a reader of the package decoding.
  template <class Reader>
  Window next_from(Reader& reader) {
    while (hungry()) {
      if (reader.ended()) {
        finish();
      } else {
        const auto block = reader.next();
        push({block.values.get(), static_cast<size_t>(block.size)});
      }
    }
    return next();
  }

 private:
  void keep_settled();
  int64_t size_of_next() const;

  int64_t rate_;
  int64_t most_;
  int64_t context_;
  PauseFinder pauses_;
  // The newest samples, which may still turn out to lie in a pause, and where they start.
  std::vector<float> unsettled_;
  int64_t settled_ = 0;
  std::vector<float> kept_;
  std::vector<Piece> pieces_;
  bool finished_ = false;
};

}  // namespace tutti::asr::internal
