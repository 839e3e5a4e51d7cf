#pragma once

#include <torch/types.h>

#include <cstdint>
#include <optional>

#include "tutti/audio/framing.h"

namespace tutti::audio::internal {

// The bins and kernels of the CQT and the VQT. Their options describe the fields. `halvings` is how
// often the sample rate was halved before a kernel is applied.
struct ConstantQ {
  // Throws std::invalid_argument, starting with `module`, unless the bins have kernels.
  template <typename Options>
  static ConstantQ of(const char* module, const Options& options, double gamma = 0) {
    const ConstantQ result{.module = module,
                           .sample_rate = options.sample_rate,
                           .fmin = options.fmin,
                           .bins_per_octave = options.bins_per_octave,
                           .filter_scale = options.filter_scale,
                           .gamma = gamma,
                           .norm = options.norm,
                           .window = options.window,
                           .scale = options.scale};
    result.check();
    return result;
  }

  void check() const;
  // Throws if the bins pass the Nyquist frequency, or if kernels of `size` would be too many.
  int64_t bin_count(int64_t n_bins, std::optional<double> fmax, int64_t size) const;
  // The samples on either side of a frame's centre that hold the kernel.
  int64_t reach(int64_t bin, int halvings = 0) const;
  // Writes the kernel into the middle of `to`, [2, size]: its real and its imaginary part.
  void write_kernel(int64_t bin, int halvings, const torch::Tensor& to) const;
  double gain(int64_t bin) const;

  const char* module;
  int64_t sample_rate;
  double fmin;
  int64_t bins_per_octave;
  double filter_scale;
  double gamma;
  int64_t norm;
  Window window;
  CqtScale scale;
};

}  // namespace tutti::audio::internal
