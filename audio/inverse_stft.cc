#include "tutti/audio/inverse_stft.h"

#include <algorithm>
#include <numbers>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/audio/internal/dsp/synthesis.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {
namespace {

using base_internal::require;

constexpr const char* kInverseStftName = "InverseStft";
constexpr int64_t kLargestTrainable = 8192;

internal::Framing framing_of(const InverseStftOptions& options) {
  return internal::framing_of(kInverseStftName, {.n_fft = options.n_fft,
                                                 .hop_length = options.hop_length,
                                                 .win_length = options.win_length,
                                                 .center = options.center});
}

torch::Tensor inverse_dft(int64_t size) {
  const auto bins = torch::arange(size / 2 + 1, torch::kDouble).unsqueeze(1);
  const auto angle = bins * torch::arange(size, torch::kDouble) * (2 * std::numbers::pi / size);
  // All bins but the first and the Nyquist bin stand for their mirror images too.
  const auto weight = torch::full_like(bins, 2).masked_fill((bins == 0) | (2 * bins == size), 1);
  return (torch::stack({angle.cos() * weight, -angle.sin() * weight}, 1) / size).to(torch::kFloat);
}

}  // namespace

InverseStftImpl::InverseStftImpl(const InverseStftOptions& options) : options_(options) {
  InverseStftImpl::reset();
}

void InverseStftImpl::reset() {
  const auto framing = framing_of(options_);
  const int64_t length = options_.win_length.value_or(framing.size);
  internal::require_no_gaps(kInverseStftName, framing, length);
  const auto taper =
      internal::centred(internal::make_window(options_.window, length, options_.symmetric_window),
                        framing.size)
          .to(torch::kFloat);
  window = options_.trainable_window ? register_parameter("window", taper)
                                     : register_buffer("window", taper);
  if (!options_.trainable_kernels) return;
  require(framing.size <= kLargestTrainable, kInverseStftName, ": n_fft is ", framing.size,
          "; trainable kernels allow at most ", kLargestTrainable);
  kernels = register_parameter("kernels", inverse_dft(framing.size));
}

torch::Tensor InverseStftImpl::frames_of(const torch::Tensor& spectrum) const {
  const auto parts = spectrum.transpose(1, 2).clone(torch::MemoryFormat::Contiguous);
  if (kernels.defined()) {
    return torch::matmul(parts.flatten(2), kernels.to(parts.dtype()).flatten(0, 1));
  }
  internal::zero_unreal_parts(parts, options_.n_fft);
  return at::fft_irfft(torch::view_as_complex(parts), options_.n_fft);
}

torch::Tensor InverseStftImpl::forward(const torch::Tensor& spectrum, const torch::Tensor& lengths,
                                       std::optional<int64_t> samples) {
  const base_internal::NoAutocast no_autocast;
  const auto framing = framing_of(options_);
  const int64_t size = framing.size;
  const int64_t hop = framing.hop;
  const auto parts =
      spectrum.is_complex() ? torch::view_as_real(spectrum.resolve_conj()) : spectrum;
  require(parts.dim() == 4 && parts.size(1) == size / 2 + 1 && parts.size(3) == 2 &&
              parts.is_floating_point(),
          kInverseStftName, ": the spectrum is ", spectrum.scalar_type(), " of shape ",
          spectrum.sizes(), "; it must be [B, ", size / 2 + 1,
          ", frames, 2], or complex without the last axis");
  require(parts.device() == window.device(), kInverseStftName, ": the spectrum is on ",
          parts.device(), " but the module is on ", window.device(),
          "; move one of them with to()");
  const int64_t rows = parts.size(0);
  const int64_t frames = parts.size(2);
  const int64_t span = frames == 0 ? 0 : (frames - 1) * hop + size;
  const int64_t width = samples.value_or(std::max<int64_t>(0, span - 2 * framing.padding));
  require(width >= 0, kInverseStftName, ": samples is ", width, "; it cannot be negative");

  const auto type = parts.scalar_type() == torch::kDouble ? torch::kDouble : torch::kFloat;
  auto waves = torch::zeros({rows, width}, parts.options().dtype(type));
  if (rows == 0) return waves + parts.sum();
  torch::Tensor ends;
  auto valid = torch::ones({1, 1, frames}, parts.options().dtype(torch::kBool));
  if (lengths.defined()) {
    const int64_t longest = std::max(width, internal::samples_beyond(framing, frames));
    ends = internal::checked_lengths(kInverseStftName, lengths, rows, longest, parts.device());
    valid = internal::valid_frames(framing.count(ends), frames);
  }
  const auto taper = window.to(type);

  // In blocks of samples, each from the frames that overlap it, so that temporaries stay small.
  const int64_t covered = std::min(width, span - framing.padding);
  const int64_t step = internal::needs_gradient({parts, window, kernels})
                           ? covered
                           : hop * internal::frames_in_block(parts, framing) + size;
  for (int64_t begin = 0; begin < covered; begin += step) {
    const int64_t end = std::min(begin + step, covered);
    const int64_t first = std::max<int64_t>(0, begin + framing.padding - size + hop) / hop;
    const int64_t last = std::min(frames, (end + framing.padding - 1) / hop + 1);
    const auto used = valid.slice(2, first, last);
    auto block = parts.slice(2, first, last).to(type);
    if (ends.defined()) block = block.masked_fill(~used.unsqueeze(3), 0);
    const auto sum = internal::overlap_add(frames_of(block), taper, hop);
    auto piece = (sum * internal::overlap_gain(used, taper, hop))
                     .narrow(1, begin + framing.padding - first * hop, end - begin);
    if (ends.defined()) {
      piece = piece.masked_fill(torch::arange(begin, end, ends.options()) >= ends.unsqueeze(1), 0);
    }
    waves.slice(1, begin, end).copy_(piece);
  }
  return waves;
}

}  // namespace tutti::audio
