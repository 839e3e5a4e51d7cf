#pragma once

#include <torch/types.h>

#include <cstdint>

#include "tutti/audio/framing.h"

// Window functions, and a spectrum in the forms that modules return. The gradients stay finite in
// silence.
namespace tutti::audio::internal {

// [length], float64. A periodic window is a symmetric one of length + 1 without its last sample.
torch::Tensor make_window(Window window, int64_t length, bool symmetric);

// `window` in the middle of `size` zeros.
torch::Tensor centred(const torch::Tensor& window, int64_t size);

// values^exponent, for values that are not negative.
torch::Tensor raised(const torch::Tensor& values, double exponent);

// The two parts of a spectrum, each [B, bins, frames].
struct Spectrum {
  torch::Tensor real;
  torch::Tensor imag;
  // As in nnAudio, trainable kernels add 1e-8 to |z|^2.
  bool trainable = false;

  // |z|^exponent
  torch::Tensor power(double exponent) const;
  torch::Tensor as(SpectrumFormat format) const;
};

}  // namespace tutti::audio::internal
