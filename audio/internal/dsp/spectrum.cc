#include "tutti/audio/internal/dsp/spectrum.h"

#include <initializer_list>
#include <numbers>
#include <stdexcept>

namespace tutti::audio::internal {

torch::Tensor make_window(Window window, int64_t length, bool symmetric) {
  if (length == 1) return torch::ones({1}, torch::kDouble);
  const auto position = torch::arange(length, torch::kDouble) / (symmetric ? length - 1 : length);
  const auto cosines = [&](std::initializer_list<double> weights) {
    auto sum = torch::zeros_like(position);
    int harmonic = 0;
    for (const double weight : weights) {
      sum += weight * torch::cos(2 * std::numbers::pi * harmonic++ * position);
    }
    return sum;
  };
  switch (window) {
    case Window::kHann:
      return cosines({0.5, -0.5});
    case Window::kHamming:
      return cosines({0.54, -0.46});
    case Window::kBlackman:
      return cosines({0.42, -0.5, 0.08});
    case Window::kBlackmanHarris:
      return cosines({0.35875, -0.48829, 0.14128, -0.01168});
    case Window::kBartlett:
      return 1 - (2 * position - 1).abs();
    case Window::kRectangular:
      return cosines({1.0});
  }
  throw std::invalid_argument("window is not one of the values of audio::Window");
}

torch::Tensor centred(const torch::Tensor& window, int64_t size) {
  const int64_t spare = size - window.size(0);
  return torch::constant_pad_nd(window, {spare / 2, spare - spare / 2});
}

torch::Tensor raised(const torch::Tensor& values, double exponent) {
  if (exponent == 1) return values;
  if (!values.requires_grad()) return values.pow(exponent);
  // The true gradient at zero may be infinite.
  const auto zero = values == 0;
  return values.masked_fill(zero, 1).pow(exponent).masked_fill(zero, 0);
}

torch::Tensor Spectrum::power(double exponent) const {
  auto square = torch::addcmul(real * real, imag, imag);
  if (trainable) square += 1e-8;
  return raised(square, exponent / 2);
}

torch::Tensor Spectrum::as(SpectrumFormat format) const {
  if (format == SpectrumFormat::kComplex) return torch::stack({real, imag}, 3);
  if (format == SpectrumFormat::kMagnitude) return power(1);
  // Silence has the phase 0 and no gradient. Adding 0 turns -0 into 0, and so -pi into pi.
  return torch::atan2(imag + 0.0, real.masked_fill((real == 0) & (imag == 0), 1));
}

}  // namespace tutti::audio::internal
