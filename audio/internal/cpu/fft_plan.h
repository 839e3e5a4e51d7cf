#pragma once

#include <cstdint>
#include <vector>

namespace tutti::audio::internal {

// Tables for a real FFT, computed as an in-place complex FFT of half the size that decimates in
// frequency. Complex numbers are stored as a real part followed by an imaginary part.
struct FftPlan {
  struct Stage {
    int radix;
    // The distance between a butterfly's points.
    int64_t stride;
    // radix - 1 factors for each of `stride` butterflies.
    std::vector<float> twiddles;
  };

  int64_t size = 0;
  std::vector<Stage> stages;
  // Where the last stage leaves each frequency, from 0 to size / 2.
  std::vector<int32_t> position;
  // exp(-2 pi i k / size) up to k = size / 4, which separate the real signal's spectrum.
  std::vector<float> rotations;
};

// The plan for `size`, which lives for ever, or null unless the size is a multiple of 4 up to
// 32768 with no prime factor above 5. Thread-safe.
const FftPlan* fft_plan(int64_t size);

}  // namespace tutti::audio::internal
