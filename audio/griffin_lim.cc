#include "tutti/audio/griffin_lim.h"

#include <numbers>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/phase_retrieval.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/audio/internal/dsp/synthesis.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/base/seeds.h"

namespace tutti::audio {
namespace {

using base_internal::require;

constexpr const char* kGriffinLimName = "GriffinLim";

internal::Framing framing_of(const GriffinLimOptions& options) {
  return internal::framing_of(kGriffinLimName, {.n_fft = options.n_fft,
                                                .hop_length = options.hop_length,
                                                .win_length = options.win_length,
                                                .center = options.center,
                                                .pad_mode = options.pad_mode});
}

// [1, frames, bins]
torch::Tensor random_phases(uint64_t seed, int64_t frames, int64_t bins, c10::Device device) {
  const auto phases = torch::empty({1, frames, bins}, torch::kFloat);
  float* values = phases.data_ptr<float>();
  constexpr float kRadians = 2 * std::numbers::pi_v<float> * 0x1p-24F;
  for (int64_t i = 0; i < frames * bins; ++i) {
    values[i] = static_cast<float>(base_internal::derive_seed(seed, i) >> 40U) * kRadians;
  }
  return phases.to(device, /*non_blocking=*/true);
}

// Complex numbers of magnitude 1 at `phases`, [B, frames, bins], less what no real signal has.
torch::Tensor phasors(const torch::Tensor& phases, int64_t size) {
  const auto parts = torch::stack({phases.cos(), phases.sin()}, 3);
  internal::zero_unreal_parts(parts, size);
  return torch::view_as_complex(parts);
}

}  // namespace

GriffinLimImpl::GriffinLimImpl(const GriffinLimOptions& options) : options_(options) {
  GriffinLimImpl::reset();
}

void GriffinLimImpl::reset() {
  const auto framing = framing_of(options_);
  const int64_t length = options_.win_length.value_or(framing.size);
  internal::require_no_gaps(kGriffinLimName, framing, length);
  require(options_.n_iter >= 0, "GriffinLim: n_iter is ", options_.n_iter,
          "; it cannot be negative");
  require(options_.momentum >= 0 && options_.momentum <= 1, "GriffinLim: momentum is ",
          options_.momentum, "; it must be from 0 to 1");
  const auto taper = internal::make_window(options_.window, length, options_.symmetric_window);
  window = register_buffer("window", internal::centred(taper, framing.size).to(torch::kFloat));
}

torch::Tensor GriffinLimImpl::forward(const torch::Tensor& magnitudes, const torch::Tensor& lengths,
                                      std::optional<int64_t> samples, const torch::Tensor& phases) {
  const base_internal::NoAutocast no_autocast;
  const auto framing = framing_of(options_);
  const auto device = window.device();
  const int64_t bins = framing.size / 2 + 1;
  internal::require_spectrogram(kGriffinLimName, "magnitudes", magnitudes, bins, device);
  if (phases.defined()) {
    internal::require_spectrogram(kGriffinLimName, "phases", phases, bins, device);
    require(phases.sizes() == magnitudes.sizes(), "GriffinLim: phases has shape ", phases.sizes(),
            ", but magnitudes has ", magnitudes.sizes());
  }
  const int64_t rows = magnitudes.size(0);
  const int64_t frames = magnitudes.size(2);
  require(frames > 0, "GriffinLim: magnitudes has no frames");
  const int64_t beyond = internal::samples_beyond(framing, frames);
  const int64_t width = samples.value_or(beyond - framing.hop);
  require(width >= beyond - framing.hop && width < beyond, "GriffinLim: samples is ", width, "; ",
          frames, " frames need from ", beyond - framing.hop, " to ", beyond - 1);
  const auto type = magnitudes.scalar_type() == torch::kDouble ? torch::kDouble : torch::kFloat;
  if (rows == 0) return magnitudes.to(type).sum().expand({0, width}).contiguous();

  const bool ragged = lengths.defined();
  const auto ends =
      ragged ? internal::checked_lengths(kGriffinLimName, lengths, rows, beyond - 1, device)
             : torch::full({1}, width, magnitudes.options().dtype(torch::kLong));
  const auto cleaned = [&](const torch::Tensor& input) {
    if (!ragged) return input.to(type);
    return input.to(type).masked_fill(~internal::valid_frames(framing.count(ends), frames), 0);
  };
  const auto targets = cleaned(magnitudes);
  const auto angles = phases.defined()
                          ? cleaned(phases).transpose(1, 2).contiguous()
                          : random_phases(options_.seed, frames, bins, device).to(type);
  const internal::PhaseRetrieval retrieval(framing, window.to(type), ends, frames);
  const auto start =
      retrieval.synthesize(phasors(angles, framing.size) * targets.transpose(1, 2).contiguous());
  const auto padded = retrieval.padded(retrieval.iterate(
      start, targets, options_.n_iter, options_.momentum / (1 + options_.momentum)));
  // The frames may end before the waves do.
  const auto spanned = padded.slice(1, framing.padding, framing.padding + width);
  auto waves = torch::constant_pad_nd(spanned, {0, width - spanned.size(1)});
  if (!ragged) return waves;
  return waves.masked_fill(~internal::valid_frames(ends, width).squeeze(1), 0);
}

}  // namespace tutti::audio
