#include "tutti/audio/stft.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {
namespace {

using base_internal::require;

constexpr int64_t kLargestFft = int64_t{1} << 20;
constexpr int64_t kLargestHop = int64_t{1} << 30;
constexpr int64_t kLargestKernels = int64_t{1} << 27;

int64_t bin_count(const StftOptions& options) {
  return options.freq_bins.value_or(options.n_fft / 2 + 1);
}

// In cycles a sample.
torch::Tensor bin_frequencies(const StftOptions& options) {
  const auto bins = torch::arange(bin_count(options), torch::kDouble);
  if (options.freq_scale == FrequencyScale::kFft) return bins / options.n_fft;
  const bool log = options.freq_scale == FrequencyScale::kLog;
  require(options.fmax <= options.sample_rate / 2.0, "Stft: fmax is ", options.fmax,
          " Hz, above the Nyquist frequency of ", options.sample_rate / 2.0, " Hz");
  require((log ? options.fmin > 0 : options.fmin >= 0) && options.fmin < options.fmax,
          "Stft: fmin is ", options.fmin, " Hz; it must lie between 0 and fmax, ", options.fmax);
  const auto share = bins / bin_count(options);
  const auto hertz = log ? options.fmin * torch::pow(options.fmax / options.fmin, share)
                         : options.fmin + (options.fmax - options.fmin) * share;
  return hertz / options.sample_rate;
}

}  // namespace

namespace internal {

Framing framing_of(const char* module, const StftOptions& options) {
  require(options.n_fft >= 2 && options.n_fft <= kLargestFft, module, ": n_fft is ", options.n_fft,
          "; it must be from 2 to ", kLargestFft);
  const int64_t window = options.win_length.value_or(options.n_fft);
  require(window >= 1 && window <= options.n_fft, module, ": win_length is ", window,
          "; it must be from 1 to n_fft, which is ", options.n_fft);
  const int64_t hop = options.hop_length.value_or(std::max<int64_t>(1, window / 4));
  require(hop >= 1 && hop <= kLargestHop, module, ": hop_length is ", hop,
          "; it must be from 1 to ", kLargestHop);
  require(options.preemphasis >= 0 && options.preemphasis <= 1, module, ": preemphasis is ",
          options.preemphasis, "; it must be from 0 to 1");
  return {.size = options.n_fft,
          .hop = hop,
          .padding = options.center ? options.n_fft / 2 : 0,
          .pad_mode = options.pad_mode,
          .preemphasis = options.preemphasis,
          .drop_last = options.drop_last_frame};
}

Spectrum correlate(const torch::Tensor& frames, const torch::Tensor& kernels, bool trainable) {
  // A matrix product, since cuDNN's convolutions round to TF32 by default.
  const auto rows = kernels.to(frames.scalar_type()).flatten(0, 1);
  const auto both = torch::matmul(frames.contiguous(), rows.t()).transpose(1, 2).chunk(2, 1);
  return {.real = both[0], .imag = both[1], .trainable = trainable};
}

Spectrum transform(const StftImpl& stft, const torch::Tensor& frames) {
  if (stft.kernels.defined()) return correlate(frames, stft.kernels, stft.options().trainable);
  const auto parts = torch::view_as_real(at::fft_rfft(frames * stft.window.to(frames.dtype())))
                         .slice(2, 0, bin_count(stft.options()))
                         .transpose(1, 2)
                         .unbind(3);
  return {.real = parts[0], .imag = parts[1]};
}

}  // namespace internal

int64_t frame_count(const StftOptions& options, int64_t samples) {
  return internal::framing_of("frame_count", options).count(samples);
}

torch::Tensor frame_count(const StftOptions& options, const torch::Tensor& lengths) {
  return internal::framing_of("frame_count", options).count(lengths);
}

StftImpl::StftImpl(const StftOptions& options) : options_(options) { StftImpl::reset(); }

void StftImpl::reset() {
  const int64_t size = internal::framing_of("Stft", options_).size;
  const bool fft_bins = options_.freq_scale == FrequencyScale::kFft;
  const int64_t bins = bin_count(options_);
  const int64_t most = fft_bins ? size / 2 + 1 : kLargestFft;
  require(bins >= 1 && bins <= most, "Stft: freq_bins is ", bins, "; it must be from 1 to ", most);
  const auto taper =
      internal::centred(internal::make_window(options_.window, options_.win_length.value_or(size),
                                              options_.symmetric_window),
                        size);
  if (fft_bins && !options_.trainable) {
    window = register_buffer("window", taper.to(torch::kFloat));
    return;
  }
  require(bins * size <= kLargestKernels, "Stft: n_fft is ", size, ", and ", bins,
          " kernels of that size exceed the limit of ", kLargestKernels, " samples");
  const auto angle = torch::outer(-2 * std::numbers::pi * bin_frequencies(options_),
                                  torch::arange(size, torch::kDouble));
  const auto values = torch::stack({angle.cos() * taper, angle.sin() * taper}).to(torch::kFloat);
  kernels = options_.trainable ? register_parameter("kernels", values)
                               : register_buffer("kernels", values);
}

torch::Tensor StftImpl::forward(const torch::Tensor& waves, const torch::Tensor& lengths) {
  const base_internal::NoAutocast no_autocast;
  const internal::Clips clips("Stft", (window.defined() ? window : kernels).device(), waves,
                              lengths);
  return internal::map_frames(clips, internal::framing_of("Stft", options_),
                              [&](const torch::Tensor& frames) {
                                return internal::transform(*this, frames).as(options_.format);
                              });
}

}  // namespace tutti::audio
