#include "tutti/audio/cfp.h"

#include <array>
#include <cmath>
#include <vector>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/filter_bank.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/ops/backends.h"

namespace tutti::audio {
namespace {

using base_internal::require;

constexpr const char* kCfpName = "Cfp";
constexpr int64_t kLargestFrame = int64_t{1} << 20;

StftOptions stft_options(const CfpOptions& options) {
  require(options.sample_rate > 0, "Cfp: sample_rate is ", options.sample_rate,
          "; it must be positive");
  const double size = std::floor(options.sample_rate / options.resolution);
  require(size >= 2 && size <= kLargestFrame, "Cfp: resolution is ", options.resolution,
          " Hz; it must give frames of 2 to ", kLargestFrame, " samples");
  require(options.win_length >= 1 && options.win_length <= size, "Cfp: win_length is ",
          options.win_length, "; it must be from 1 to sample_rate / resolution, which is ", size);
  return {.n_fft = static_cast<int64_t>(size),
          .hop_length = options.hop_length,
          .win_length = options.win_length,
          .window = Window::kBlackmanHarris,
          .pad_mode = PadMode::kZeros,
          .symmetric_window = true};
}

internal::Framing framing_of(const CfpOptions& options) {
  return internal::framing_of(kCfpName, stft_options(options));
}

// Ties go to the even neighbour, as in Python.
int64_t bin_of(const CfpOptions& options, double hertz) {
  return std::llrint(hertz / options.resolution);
}
int64_t lag_of(const CfpOptions& options, double hertz) {
  return std::llrint(options.sample_rate / hertz);
}

// The centres of the bands, and one more above them.
std::vector<double> pitches_of(const CfpOptions& options, const internal::Framing& framing) {
  const int64_t half = framing.size / 2;
  require(options.fmin >= options.resolution && options.fmin < options.sample_rate &&
              lag_of(options, options.fmin) < half,
          "Cfp: fmin is ", options.fmin, " Hz; it must lie between twice the resolution and fmax");
  require(options.fmax > options.fmin && options.fmax < options.sample_rate &&
              bin_of(options, options.fmax) < half,
          "Cfp: fmax is ", options.fmax, " Hz; it must lie above fmin, ", options.fmin,
          " Hz, and at least a bin below the Nyquist frequency");
  const double steps = options.bins_per_octave * std::log2(options.fmax / options.fmin);
  require(steps > 2 && steps <= internal::most_bands(framing), "Cfp: bins_per_octave is ",
          options.bins_per_octave, "; it must give 2 to ", internal::most_bands(framing),
          " bands from fmin to fmax");
  std::vector<double> pitches;
  for (int64_t i = 0;; ++i) {
    const double pitch =
        options.fmin * std::pow(2, static_cast<double>(i) / options.bins_per_octave);
    if (pitch >= options.fmax) return pitches;
    pitches.push_back(pitch);
  }
}

// As in nnAudio, a frequency exactly at the peak has no weight.
float triangle(const std::vector<double>& pitches, int64_t band, double hertz) {
  const double peak = pitches[band];
  const double foot = pitches[hertz < peak ? band - 1 : band + 1];
  const double weight = (hertz - foot) / (peak - foot);
  return weight > 0 && hertz != peak ? static_cast<float>(weight) : 0;
}

torch::Tensor make_frequency_basis(const CfpOptions& options, const std::vector<double>& pitches,
                                   int64_t size) {
  auto basis =
      torch::zeros({std::ssize(pitches) - 1, bin_of(options, options.fmax) + 1}, torch::kFloat);
  auto weights = basis.accessor<float, 2>();
  // nnAudio spreads one bin too few up to the Nyquist frequency.
  const int64_t top_bin = size / 2 - 1;
  const double spacing = 0.5 / top_bin;
  for (int64_t band = 1; band < basis.size(0); ++band) {
    const int64_t first = bin_of(options, pitches[band - 1]);
    const int64_t last = bin_of(options, pitches[band + 1]);
    for (int64_t bin = first; bin <= last; ++bin) {
      weights[band][bin] =
          first == last ? 1 : triangle(pitches, band, options.sample_rate * (bin * spacing));
    }
  }
  return basis;
}

torch::Tensor make_period_basis(const CfpOptions& options, const std::vector<double>& pitches) {
  auto basis =
      torch::zeros({std::ssize(pitches) - 1, lag_of(options, options.fmin) + 1}, torch::kFloat);
  auto weights = basis.accessor<float, 2>();
  for (int64_t band = 1; band < basis.size(0); ++band) {
    const int64_t last = lag_of(options, pitches[band - 1]);
    for (int64_t lag = lag_of(options, pitches[band + 1]); lag <= last; ++lag) {
      const double seconds = static_cast<double>(lag) / options.sample_rate;
      weights[band][lag] = triangle(pitches, band, 1 / seconds);
    }
  }
  return basis;
}

torch::Tensor rectified(const torch::Tensor& values, double exponent) {
  const auto positive = values.relu();
  return exponent == 0 ? (positive + internal::CfpLayers::kLogGuard).log()
                       : internal::raised(positive, exponent);
}

// [B, n, size] -> [B, bands, n]
torch::Tensor pitch_bands(const internal::FilterBank& bank, const internal::CfpLayers& cfp,
                          const torch::Tensor& frames) {
  const int64_t size = frames.size(2);
  const std::array bases = {bank.basis, cfp.period_basis};
  // The last spectrum and cepstrum. Every layer is real and even, so its first half is enough.
  std::array<torch::Tensor, 2> latest = {
      internal::transform(bank.stft, frames).power(bank.power).transpose(1, 2), {}};
  for (size_t i = 0; i < cfp.layers.size(); ++i) {
    const auto [exponent, cutoff] = cfp.layers[i];
    const size_t side = 1 - i % 2;
    const auto even = latest[i % 2].to(c10::toComplexType(frames.scalar_type()));
    // nnAudio cuts the mirror image of the first value that it keeps.
    if (i > 0) torch::view_as_real(even).select(2, cfp.layers[i - 1].cutoff).mul_(0.5);
    const int64_t kept = i + 1 == cfp.layers.size() ? bases[side].size(1) : size / 2 + 1;
    const auto values = at::fft_irfft(even, size, -1, "ortho").slice(2, cutoff, kept);
    latest[side] = torch::constant_pad_nd(rectified(values, exponent), {cutoff, 0});
  }
  const auto project = [&](int side) {
    return torch::matmul(latest[side].narrow(2, 0, bases[side].size(1)),
                         bases[side].to(frames.dtype()).t());
  };
  return (project(0) * project(1)).transpose(1, 2);
}

}  // namespace

int64_t frame_count(const CfpOptions& options, int64_t samples) {
  return framing_of(options).count(samples);
}

torch::Tensor frame_count(const CfpOptions& options, const torch::Tensor& lengths) {
  return framing_of(options).count(lengths);
}

CfpImpl::CfpImpl(const CfpOptions& options) : options_(options) { CfpImpl::reset(); }

void CfpImpl::reset() {
  const auto framing = framing_of(options_);
  const auto& exponents = options_.exponents;
  require(exponents.size() >= 2, "Cfp: exponents has a size of ", exponents.size(),
          "; a spectrum and a cepstrum need 2");
  for (size_t i = 0; i < exponents.size(); ++i) {
    require(std::isfinite(exponents[i]) && (i == 0 ? exponents[i] > 0 : exponents[i] >= 0),
            "Cfp: exponents[", i, "] is ", exponents[i], "; it must be positive",
            i == 0 ? "" : " or 0");
  }
  const auto pitches = pitches_of(options_, framing);
  stft = register_module("stft", Stft(stft_options(options_)));
  // A unit norm, here instead of in every frame.
  stft->window.div_(stft->window.norm());
  frequency_basis =
      register_buffer("frequency_basis", make_frequency_basis(options_, pitches, framing.size));
  period_basis = register_buffer("period_basis", make_period_basis(options_, pitches));
}

torch::Tensor CfpImpl::forward(const torch::Tensor& waves, const torch::Tensor& lengths) {
  const base_internal::NoAutocast no_autocast;
  const internal::Clips clips(kCfpName, period_basis.device(), waves, lengths);
  const auto framing = framing_of(options_);
  const internal::FilterBank bank{
      .stft = *stft, .basis = frequency_basis, .power = options_.exponents[0]};
  internal::CfpLayers cfp{.layers = {}, .period_basis = period_basis};
  for (size_t i = 1; i < options_.exponents.size(); ++i) {
    cfp.layers.push_back({options_.exponents[i], i % 2 == 1 ? lag_of(options_, options_.fmax)
                                                            : bin_of(options_, options_.fmin)});
  }
  const auto* kernel = ops::Backend<internal::CfpKernel>::choose({clips.waves});
  if (kernel && kernel->fits(bank, framing) &&
      !internal::needs_gradient({clips.waves, stft->window, frequency_basis, period_basis})) {
    return kernel->apply(bank, cfp, clips, framing);
  }
  return internal::map_frames(
      clips, framing, [&](const torch::Tensor& frames) { return pitch_bands(bank, cfp, frames); });
}

}  // namespace tutti::audio
