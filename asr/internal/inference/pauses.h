#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

namespace tutti::asr::internal {

// Finds the long pauses of a recording while it is read. A pause is faint, and steady in every
// octave of speech. It takes both, since speech may be recorded at any level, and may hide in loud
// noise.
class PauseFinder {
 public:
  // Whether a sample lies in a gap is settled this long after it.
  static constexpr int64_t kSecondsToKnow = 3;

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
  // Two equal band-pass filters in a row.
  struct Octave {
    Octave(double hertz, double steady, int64_t sample_rate);
    void add(double sample);

    double steady;
    double gain, feedback1, feedback2;
    std::array<std::array<double, 2>, 2> states = {};
    double energy = 0;
    std::deque<double> recent;  // The frames' levels, in dB of full scale.
  };

  void end_frame();
  void judge_recent_frames();

  int64_t frame_size_;
  int64_t margin_;
  std::vector<Octave> octaves_;
  int64_t samples_ = 0;
  bool finished_ = false;
  double loudest_;
  std::deque<Gap> pauses_;
};

}  // namespace tutti::asr::internal
