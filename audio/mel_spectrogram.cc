#include "tutti/audio/mel_spectrogram.h"

#include <c10/util/Exception.h>

#include <cmath>
#include <vector>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/filter_bank.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {
namespace {

constexpr const char* kMelName = "MelSpectrogram";

// Slaney's scale is linear up to 1 kHz, which is 15 mel, and then has 27 mel to a factor of 6.4.
constexpr double kKneeHertz = 1000;
constexpr double kKneeMel = 15;

double to_mel(double hertz, bool htk) {
  if (htk) return 2595 * std::log10(1 + hertz / 700);
  if (hertz < kKneeHertz) return hertz * kKneeMel / kKneeHertz;
  return kKneeMel + 27 * std::log(hertz / kKneeHertz) / std::log(6.4);
}

double to_hertz(double mel, bool htk) {
  if (htk) return 700 * (std::pow(10, mel / 2595) - 1);
  if (mel < kKneeMel) return mel * kKneeHertz / kKneeMel;
  return kKneeHertz * std::pow(6.4, (mel - kKneeMel) / 27);
}

torch::Tensor mel_basis(const MelOptions& options, double fmax) {
  const int64_t bands = options.n_mels;
  const double low = to_mel(options.fmin, options.htk);
  const double step = (to_mel(fmax, options.htk) - low) / (bands + 1);
  std::vector<double> corners(bands + 2);
  for (int64_t i = 0; i < bands + 2; ++i) corners[i] = to_hertz(low + step * i, options.htk);

  const auto edges = torch::tensor(corners, torch::kDouble).unsqueeze(1);
  const auto left = edges.narrow(0, 0, bands);
  const auto peak = edges.narrow(0, 1, bands);
  const auto right = edges.narrow(0, 2, bands);
  const auto hertz =
      torch::arange(options.n_fft / 2 + 1, torch::kDouble) * options.sample_rate / options.n_fft;
  const auto triangles =
      torch::minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clamp_min(0);
  return (options.area_norm ? triangles * 2 / (right - left) : triangles).to(torch::kFloat);
}

internal::Framing framing_of(const MelOptions& options) {
  return internal::framing_of(kMelName, internal::stft_options(options));
}

}  // namespace

int64_t frame_count(const MelOptions& options, int64_t samples) {
  return framing_of(options).count(samples);
}

torch::Tensor frame_count(const MelOptions& options, const torch::Tensor& lengths) {
  return framing_of(options).count(lengths);
}

MelSpectrogramImpl::MelSpectrogramImpl(const MelOptions& options) : options_(options) {
  MelSpectrogramImpl::reset();
}

void MelSpectrogramImpl::reset() {
  const int64_t most = internal::most_bands(framing_of(options_));
  const double fmax = internal::checked_fmax(kMelName, options_.sample_rate, options_.fmin,
                                             options_.fmax, options_.power);
  base_internal::require(options_.n_mels >= 1 && options_.n_mels <= most, kMelName, ": n_mels is ",
                         options_.n_mels, "; it must be from 1 to ", most);
  stft = register_module("stft", Stft(internal::stft_options(options_)));
  const auto values = mel_basis(options_, fmax);
  if (const auto empty = (values.amax(1) == 0).sum().item<int64_t>(); empty > 0) {
    TORCH_WARN(kMelName, ": ", empty, " of the ", options_.n_mels,
               " bands hold no FFT bin and are always zero; lower n_mels or raise n_fft");
  }
  basis = options_.trainable_mel ? register_parameter("basis", values)
                                 : register_buffer("basis", values);
}

torch::Tensor MelSpectrogramImpl::forward(const torch::Tensor& waves,
                                          const torch::Tensor& lengths) {
  return internal::FilterBank{.stft = *stft, .basis = basis, .power = options_.power}.apply(
      {kMelName, basis.device(), waves, lengths}, framing_of(options_));
}

}  // namespace tutti::audio
