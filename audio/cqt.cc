#include "tutti/audio/cqt.h"

#include <bit>
#include <vector>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/constant_q.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::audio {
namespace {

internal::Framing framing_of(const CqtOptions& options) {
  const int64_t reach = internal::ConstantQ::of("Cqt", options).reach(0);
  const auto size = std::bit_ceil(static_cast<uint64_t>(2 * reach));
  return internal::framing_of("Cqt", {.n_fft = static_cast<int64_t>(size),
                                      .hop_length = options.hop_length,
                                      .center = options.center,
                                      .pad_mode = options.pad_mode});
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
  const auto q = internal::ConstantQ::of("Cqt", options_);
  const int64_t bins = q.bin_count(options_.n_bins, options_.fmax, size);
  const auto values = torch::zeros({2, bins, size}, torch::kFloat);
  const auto scales = torch::empty({bins, 1}, torch::kFloat);
  for (int64_t bin = 0; bin < bins; ++bin) {
    q.write_kernel(bin, 0, values.select(1, bin));
    scales[bin].fill_(q.gain(bin));
  }
  kernels = options_.trainable ? register_parameter("kernels", values)
                               : register_buffer("kernels", values);
  gains = register_buffer("gains", scales);
}

torch::Tensor CqtImpl::forward(const torch::Tensor& waves, const torch::Tensor& lengths) {
  const base_internal::NoAutocast no_autocast;
  const internal::Clips clips("Cqt", kernels.device(), waves, lengths);
  const auto framing = framing_of(options_);
  const auto q = internal::ConstantQ::of("Cqt", options_);

  // Each octave's kernels are half as long as those of the one below.
  std::vector<torch::Tensor> groups;
  const int64_t step = options_.trainable ? kernels.size(1) : options_.bins_per_octave;
  for (int64_t bin = 0; bin < kernels.size(1); bin += step) {
    const int64_t half = options_.trainable ? framing.size / 2 : q.reach(bin);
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
