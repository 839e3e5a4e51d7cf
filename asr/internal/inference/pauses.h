#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>

namespace tutti::asr::internal {

// Finds the long pauses of a recording while it is read. A pause is steady and faint in the band of
// speech. It takes both, since speech may be recorded at any level, and may hide in loud noise.
class PauseFinder {
 public:
  // A pause lasts at least this long, and is known this long after its start.
  static constexpr int64_t kSeconds = 2;

  // Samples that can be left out: a pause, less a margin beside the speech.
  struct Gap {
    int64_t begin;
    int64_t end;
  };

  explicit PauseFinder(int64_t sample_rate);

  void push(std::span<const float> samples);
  void finish();

  // The first gap that ends after that sample, which must not decrease from call to call. Until
  // finish(), the last gap may grow.
  std::optional<Gap> gap_after(int64_t sample);

 private:
  void judge_recent_frames();

  int64_t frame_size_;
  int64_t margin_;
  // One-pole filters: two low passes, and two more whose results are taken away.
  double high_share_, low_share_;
  std::array<double, 4> filters_ = {};
  double energy_ = 0;
  int64_t samples_ = 0;
  bool finished_ = false;
  std::deque<double> recent_;  // The frames' levels, in dB below full scale.
  double loudest_;
  std::deque<Gap> pauses_;
};

}  // namespace tutti::asr::internal
