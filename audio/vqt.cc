#include "tutti/audio/vqt.h"

#include <algorithm>
#include <numbers>
#include <vector>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/constant_q.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::audio {
namespace {

constexpr const char* kVqtName = "Vqt";
constexpr int64_t kTaps = 256;
// A block of the low-pass matrix takes this many samples, and gives half as many.
constexpr int64_t kLowpassStep = 128;
constexpr int64_t kLowpassBlocks = 1 + kTaps / kLowpassStep;

// The bins [first, last), and how often the rate is halved for them.
struct Octave {
  int64_t first;
  int64_t last;
  int halvings;
};

// From the top down, so only the lowest may be incomplete.
std::vector<Octave> octaves_of(const VqtOptions& options, int64_t bins) {
  std::vector<Octave> octaves;
  int halvings = 0;
  for (int64_t last = bins; last > 0; last -= options.bins_per_octave) {
    octaves.push_back({std::max<int64_t>(0, last - options.bins_per_octave), last, halvings});
    if ((options.hop_length >> halvings) % 2 == 0) ++halvings;
  }
  return octaves;
}

// Centred frames of any even size are equally many.
internal::Framing framing_of(const VqtOptions& options, int64_t reach = 1, int halvings = 0) {
  return internal::framing_of(kVqtName, {.n_fft = 2 * reach,
                                         .hop_length = options.hop_length >> halvings,
                                         .pad_mode = options.pad_mode});
}

// nnAudio's filter: a half-band response, sampled at kTaps + 1 frequencies, under a Hamming window.
torch::Tensor lowpass_taps() {
  constexpr double kPass = 0.5 / 1.001;
  constexpr double kStop = 0.5 * 1.001;
  const auto frequencies = torch::arange(kTaps + 1, torch::kDouble) / kTaps;
  const auto response = ((kStop - frequencies) / (kStop - kPass)).clamp(0, 1);
  const auto delay = frequencies * (-std::numbers::pi * (kTaps - 1) / 2);
  return at::fft_irfft(torch::polar(response, delay)).narrow(0, 0, kTaps) *
         internal::make_window(Window::kHamming, kTaps, /*symmetric=*/true);
}

// A convolution of one channel is several times slower than these matrix products.
torch::Tensor lowpass_blocks() {
  const auto taps = lowpass_taps();
  const auto matrix =
      torch::zeros({kLowpassBlocks * kLowpassStep, kLowpassStep / 2}, torch::kFloat);
  for (int64_t column = 0; column < matrix.size(1); ++column) {
    matrix.select(1, column).narrow(0, 2 * column, kTaps).copy_(taps);
  }
  return matrix.view({kLowpassBlocks, kLowpassStep, -1});
}

// The clips at half their rate. The filter sees zeros beyond their ends.
internal::Clips halved(const internal::Clips& clips, const torch::Tensor& lowpass) {
  const int64_t rows = clips.waves.size(0);
  const int64_t samples = clips.waves.size(1);
  auto waves = clips.waves.to(clips.feature_type());
  if (clips.ragged) {
    waves = torch::where(internal::valid_frames(clips.lengths(), samples).squeeze(1), waves, 0);
  }
  const int64_t steps = samples / kLowpassStep + 1;
  const int64_t padded = steps + kLowpassBlocks - 1;
  constexpr int64_t kBefore = kTaps / 2 - 1;
  const auto input =
      torch::constant_pad_nd(waves, {kBefore, padded * kLowpassStep - kBefore - samples})
          .reshape({rows, padded, kLowpassStep});
  const auto weights = [&](int64_t i) {
    return lowpass[i].to(waves.dtype()).expand({rows, -1, -1});
  };
  auto sum = torch::bmm(input.narrow(1, 0, steps), weights(0));
  for (int64_t i = 1; i < kLowpassBlocks; ++i) sum.baddbmm_(input.narrow(1, i, steps), weights(i));
  return {kVqtName, waves.device(), sum.flatten(1).narrow(1, 0, samples / 2),
          clips.ragged ? clips.lengths().div(2, "floor") : torch::Tensor()};
}

}  // namespace

int64_t frame_count(const VqtOptions& options, int64_t samples) {
  return framing_of(options).count(samples);
}

torch::Tensor frame_count(const VqtOptions& options, const torch::Tensor& lengths) {
  return framing_of(options).count(lengths);
}

VqtImpl::VqtImpl(const VqtOptions& options) : options_(options) { VqtImpl::reset(); }

void VqtImpl::reset() {
  const auto q = internal::ConstantQ::of(kVqtName, options_, options_.gamma);
  const int64_t bins =
      q.bin_count(options_.n_bins, options_.fmax, framing_of(options_, q.reach(0)).size);
  const auto octaves = octaves_of(options_, bins);
  int64_t reach = 0;
  for (const auto& octave : octaves)
    reach = std::max(reach, q.reach(octave.first, octave.halvings));
  const auto values = torch::zeros({2, bins, 2 * reach}, torch::kFloat);
  for (const auto& [first, last, halvings] : octaves) {
    for (int64_t bin = first; bin < last; ++bin) {
      q.write_kernel(bin, halvings, values.select(1, bin));
      values.select(1, bin).mul_(q.gain(bin));
    }
  }
  kernels = register_buffer("kernels", values);
  lowpass = register_buffer("lowpass", lowpass_blocks());
}

torch::Tensor VqtImpl::forward(const torch::Tensor& waves, const torch::Tensor& lengths) {
  const base_internal::NoAutocast no_autocast;
  internal::Clips clips(kVqtName, kernels.device(), waves, lengths);
  const auto q = internal::ConstantQ::of(kVqtName, options_, options_.gamma);
  std::vector<torch::Tensor> parts;
  int halvings = 0;
  for (const auto& octave : octaves_of(options_, kernels.size(1))) {
    for (; halvings < octave.halvings; ++halvings) clips = halved(clips, lowpass);
    if (halvings > 0 && clips.waves.size(1) == 0) {
      // No sample is left at this rate.
      auto shape = parts.back().sizes().vec();
      shape[1] = octave.last - octave.first;
      parts.push_back(parts.back().new_zeros(shape));
      continue;
    }
    const int64_t reach = q.reach(octave.first, halvings);
    const auto group = kernels.slice(1, octave.first, octave.last)
                           .narrow(2, kernels.size(2) / 2 - reach, 2 * reach)
                           .contiguous();
    parts.push_back(internal::map_frames(
        clips, framing_of(options_, reach, halvings), [&](const torch::Tensor& frames) {
          return internal::correlate(frames, group, /*trainable=*/false).as(options_.format);
        }));
  }
  std::ranges::reverse(parts);
  return torch::cat(parts, 1);
}

}  // namespace tutti::audio
