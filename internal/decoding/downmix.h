#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tutti::decoding {

// Averages channels, one window after another. Where they would cancel each other, as after a
// cable that was wired the wrong way round, it first inverts some of them. Unlike keeping a single
// channel, that loses no speaker who is on another.
class Downmix {
 public:
  Downmix(int64_t sample_rate, int64_t channels);

  // The samples of each channel in a window. Only the last may be shorter.
  int64_t window() const { return window_; }

  // Writes the window's mono samples over the first of its interleaved ones. Returns whether it
  // inverted a channel.
  bool mix(std::span<float> samples);

 private:
  void choose_signs(std::span<const float> samples);

  int64_t channels_;
  int64_t window_;
  // 1 or -1 for each channel.
  std::vector<double> signs_;
  bool started_ = false;
};

}  // namespace tutti::decoding
