#include "tutti/audio/cqt.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {
namespace {

using base_internal::require;

constexpr double kLongestKernel = 1 << 20;
constexpr int64_t kLargestKernels = int64_t{1} << 27;

double frequency(const CqtOptions& options, double bin) {
  return options.fmin * std::exp2(bin / options.bins_per_octave);
}

// Every kernel spans the same number of periods.
double kernel_length(const CqtOptions& options, int64_t bin) {
  const double quality = options.filter_scale / (std::pow(2, 1.0 / options.bins_per_octave) - 1);
  return std::ceil(quality * options.sample_rate / frequency(options, bin));
}

internal::Framing framing_of(const CqtOptions& options) {
  require(options.sample_rate > 0, "Cqt: sample_rate is ", options.sample_rate,
          "; it must be positive");
  require(options.fmin > 0 && options.fmin < options.sample_rate / 2.0, "Cqt: fmin is ",
          options.fmin, " Hz; it must be positive and below the Nyquist frequency");
  require(options.bins_per_octave > 0, "Cqt: bins_per_octave is ", options.bins_per_octave,
          "; it must be positive");
  require(options.filter_scale > 0, "Cqt: filter_scale is ", options.filter_scale,
          "; it must be positive");
  const double longest = kernel_length(options, 0);
  require(longest <= kLongestKernel, "Cqt: fmin is ", options.fmin, " Hz, which needs a kernel of ",
          longest, " samples; the limit is ", static_cast<int64_t>(kLongestKernel));
  const auto size = std::bit_ceil(static_cast<uint64_t>(std::max(longest, 2.0)));
  return internal::framing_of("Cqt", {.n_fft = static_cast<int64_t>(size),
                                      .hop_length = options.hop_length,
                                      .center = options.center,
                                      .pad_mode = options.pad_mode});
}

int64_t bin_count(const CqtOptions& options, int64_t size) {
  const double nyquist = options.sample_rate / 2.0;
  double bins = options.n_bins;
  if (options.fmax) {
    require(*options.fmax > options.fmin && *options.fmax <= nyquist, "Cqt: fmax is ",
            *options.fmax, " Hz; it must lie above fmin and at most at the Nyquist frequency, ",
            nyquist, " Hz");
    bins = std::ceil(options.bins_per_octave * std::log2(*options.fmax / options.fmin));
  }
  const int64_t most = kLargestKernels / size;
  require(bins >= 1 && bins <= most, "Cqt: n_bins is ", bins, "; it must be from 1 to ", most);
  require(frequency(options, bins - 1) <= nyquist, "Cqt: n_bins is ", bins,
          ", which puts the top bin at ", frequency(options, bins - 1),
          " Hz, above the Nyquist frequency of ", nyquist, " Hz");
  return static_cast<int64_t>(bins);
}

}  // namespace

int64_t frame_count(const CqtOptions& options, int64_t samples) {
  return framing_of(options).count(samples);
}

torch::Tensor frame_count(const CqtOptions& options, const torch::Tensor& lengths) {
  return framing_of(options).count(lengths);
}

CqtImpl::CqtImpl(const CqtOptions& options) : options_(options) { CqtImpl::reset(); }

void CqtImpl::reset() {
  const int64_t size = framing_of(options_).size;
  const int64_t bins = bin_count(options_, size);
  require(options_.norm >= 0 && options_.norm <= 2, "Cqt: norm is ", options_.norm,
          "; it must be 0, 1 or 2");
  const auto values = torch::zeros({2, bins, size}, torch::kFloat);
  const auto scales =
      torch::full({bins, 1}, options_.scale == CqtScale::kWrap ? 2 : 1, torch::kFloat);
  for (int64_t bin = 0; bin < bins; ++bin) {
    const auto length = static_cast<int64_t>(kernel_length(options_, bin));
    const int64_t before = (length + 1) / 2;
    auto taper = internal::make_window(options_.window, length, /*symmetric=*/false);
    taper /= options_.norm == 0 ? length : taper.norm(options_.norm).item<double>();
    const auto angle = torch::arange(-before, length - before, torch::kDouble) *
                       (-2 * std::numbers::pi * frequency(options_, bin) / options_.sample_rate);
    values.select(1, bin)
        .narrow(1, size / 2 - before, length)
        .copy_(torch::stack({angle.cos(), angle.sin()}) * taper);
    if (options_.scale == CqtScale::kLibrosa) scales[bin].fill_(std::sqrt(length));
  }
  kernels = options_.trainable ? register_parameter("kernels", values)
                               : register_buffer("kernels", values);
  gains = register_buffer("gains", scales);
}

torch::Tensor CqtImpl::forward(const torch::Tensor& waves, const torch::Tensor& lengths) {
  const base_internal::NoAutocast no_autocast;
  const internal::Clips clips("Cqt", kernels.device(), waves, lengths);
  const auto framing = framing_of(options_);

  // Each octave's kernels are half as long as those of the one below.
  std::vector<torch::Tensor> groups;
  const int64_t step = options_.trainable ? kernels.size(1) : options_.bins_per_octave;
  for (int64_t bin = 0; bin < kernels.size(1); bin += step) {
    const int64_t half = options_.trainable
                             ? framing.size / 2
                             : (static_cast<int64_t>(kernel_length(options_, bin)) + 1) / 2;
    const auto group =
        kernels.slice(1, bin, bin + step).narrow(2, framing.size / 2 - half, 2 * half);
    groups.push_back(group.to(clips.feature_type()) *
                     gains.slice(0, bin, bin + step).to(clips.feature_type()));
  }
  return internal::map_frames(clips, framing, [&](const torch::Tensor& frames) {
    std::vector<torch::Tensor> parts;
    for (const auto& group : groups) {
      const auto middle = frames.narrow(2, (framing.size - group.size(2)) / 2, group.size(2));
      parts.push_back(internal::correlate(middle, group, options_.trainable).as(options_.format));
    }
    return torch::cat(parts, 1);
  });
}

}  // namespace tutti::audio
