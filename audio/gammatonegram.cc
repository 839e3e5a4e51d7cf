#include "tutti/audio/gammatonegram.h"

#include <cmath>
#include <complex>
#include <numbers>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/filter_bank.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {
namespace {

constexpr const char* kGammatonegramName = "Gammatonegram";
constexpr double kTurn = 2 * std::numbers::pi;

// Glasberg and Moore: the ear's bandwidth at f is kLeastBandwidth + f / kEarQuality.
constexpr double kEarQuality = 9.26449;
constexpr double kLeastBandwidth = 24.7;

// The unscaled gain at `angle` of Slaney's digital gammatone filter: one pair of poles four times
// over, and four real zeros.
double response(std::complex<double> pole, double angle) {
  const auto z = std::polar(1.0, angle);
  double gain = std::pow(std::norm((z - pole) * (z - std::conj(pole))), -2);
  for (const double spread : {std::numbers::sqrt2 + 1, std::numbers::sqrt2 - 1}) {
    gain *= std::abs((z - pole.real() - spread * pole.imag()) *
                     (z - pole.real() + spread * pole.imag()));
  }
  return gain;
}

torch::Tensor gammatone_basis(const GammatoneOptions& options, double fmax) {
  const double offset = kEarQuality * kLeastBandwidth;
  const double range = (fmax + offset) / (options.fmin + offset);
  auto basis = torch::empty({options.n_bins, options.n_fft / 2 + 1}, torch::kFloat);
  auto weights = basis.accessor<float, 2>();
  for (int64_t band = 0; band < options.n_bins; ++band) {
    const double share = static_cast<double>(band) / options.n_bins;
    const double centre = (options.fmin + offset) * std::pow(range, share) - offset;
    const double bandwidth = 1.019 * (kLeastBandwidth + centre / kEarQuality);
    const double angle = kTurn * centre / options.sample_rate;
    const auto pole = std::polar(std::exp(-kTurn * bandwidth / options.sample_rate), angle);
    const double scale = 1 / (response(pole, angle) * options.n_fft);
    for (int64_t bin = 0; bin < weights.size(1); ++bin) {
      weights[band][bin] = scale * response(pole, kTurn * bin / options.n_fft);
    }
  }
  return basis;
}

internal::Framing framing_of(const GammatoneOptions& options) {
  return internal::framing_of(kGammatonegramName, internal::stft_options(options));
}

}  // namespace

int64_t frame_count(const GammatoneOptions& options, int64_t samples) {
  return framing_of(options).count(samples);
}

torch::Tensor frame_count(const GammatoneOptions& options, const torch::Tensor& lengths) {
  return framing_of(options).count(lengths);
}

GammatonegramImpl::GammatonegramImpl(const GammatoneOptions& options) : options_(options) {
  GammatonegramImpl::reset();
}

void GammatonegramImpl::reset() {
  const int64_t most = internal::most_bands(framing_of(options_));
  const double fmax = internal::checked_fmax(kGammatonegramName, options_.sample_rate,
                                             options_.fmin, options_.fmax, options_.power);
  base_internal::require(options_.n_bins >= 1 && options_.n_bins <= most, kGammatonegramName,
                         ": n_bins is ", options_.n_bins, "; it must be from 1 to ", most);
  stft = register_module("stft", Stft(internal::stft_options(options_)));
  const auto values = gammatone_basis(options_, fmax);
  basis = options_.trainable_bins ? register_parameter("basis", values)
                                  : register_buffer("basis", values);
}

torch::Tensor GammatonegramImpl::forward(const torch::Tensor& waves, const torch::Tensor& lengths) {
  return internal::FilterBank{
      .stft = *stft, .basis = basis, .power = options_.power, .is_dense = true}
      .apply({kGammatonegramName, basis.device(), waves, lengths}, framing_of(options_));
}

}  // namespace tutti::audio
