#pragma once

#include <hwy/aligned_allocator.h>

#include <cstdint>
#include <span>
#include <vector>

#include "tutti/audio/internal/cpu/fft_plan.h"

// The vectorised core of the filter bank, CFP and Griffin-Lim, with no LibTorch in it. It does all
// the work on a tile of frames while that is in the cache.
namespace tutti::audio::internal {

// Everything that the kernel does to a frame: window, FFT, power, filter bank and logarithm.
struct Recipe {
  // A filter without the zeros at its ends.
  struct Band {
    int64_t first_bin;
    std::span<const float> weights;
  };
  // Of CFP: the rectified spectrum of the layer before it, which is zero below the cutoff.
  struct Layer {
    float exponent;
    int64_t cutoff;
  };

  const FftPlan* plan = nullptr;
  int64_t hop = 0;
  int64_t padding = 0;
  bool reflect = false;
  float preemphasis = 0;
  const float* window = nullptr;
  float power = 2;
  std::vector<Band> bands = {};
  // Zero for no logarithm.
  float log_guard = 0;
  // With layers, each band of the last spectrum is multiplied by its band of the last cepstrum.
  std::vector<Layer> layers = {};
  std::vector<Band> period_bands = {};
  // Added before the logarithm of a layer whose exponent is 0.
  float layer_guard = 0;
};

// Computes frames in tiles that stay in cache, with the best instruction set that the processor
// has. It owns scratch memory, so each thread needs its own.
class FrameKernel {
 public:
  explicit FrameKernel(const Recipe& recipe);

  // Writes frames [first, last) of `clip` to out[band * band_stride + frame]. Returns false if one
  // of them is not finite.
  bool run(std::span<const float> clip, int64_t first, int64_t last, float* out,
           int64_t band_stride);

 private:
  const Recipe& recipe_;
  hwy::AlignedFreeUniquePtr<float[]> scratch_;
};

// One clip's part of a PhaseRetrieval, which describes the fields.
struct PhaseProblem {
  const FftPlan* plan;
  int64_t hop;
  const float* window;
  int64_t n_iter;
  float weight;
  int64_t frames;
  const float* magnitudes;  // [bins, frames]
  const int64_t* sources;
  const float* gain;
};

// Runs the iterations of Griffin-Lim on `sum`, in place.
void retrieve_phases(const PhaseProblem& problem, std::span<float> sum);

// Subtracts the mean, and divides by the deviation (with n - 1) plus `guard`.
void standardize(std::span<float> values, double guard);

}  // namespace tutti::audio::internal
