#pragma once

#include <torch/types.h>

#include <cstdint>

#include "tutti/audio/framing.h"

namespace tutti::audio::internal {

// [length], float64. A periodic window is a symmetric one of length + 1 without its last sample.
torch::Tensor make_window(Window window, int64_t length, bool symmetric);

// `window` in the middle of `size` zeros.
torch::Tensor centred(const torch::Tensor& window, int64_t size);

// x^exponent for x >= 0, with a gradient of zero at zero, where the true one may be infinite.
torch::Tensor safe_pow(const torch::Tensor& x, double exponent);

// The two parts of a spectrum, each [B, bins, frames].
struct Spectrum {
  torch::Tensor real;
  torch::Tensor imag;

  // |z|^exponent
  torch::Tensor power(double exponent) const;
  torch::Tensor as(SpectrumFormat format) const;
};

}  // namespace tutti::audio::internal
