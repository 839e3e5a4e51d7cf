#include "tutti/audio/mfcc.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/filter_bank.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {

using base_internal::require;

MfccImpl::MfccImpl(const MfccOptions& options) : options_(options) { MfccImpl::reset(); }

void MfccImpl::reset() {
  mel = register_module("mel", MelSpectrogram(options_.mel));
  const int64_t bands = options_.mel.n_mels;
  require(options_.n_mfcc >= 1 && options_.n_mfcc <= bands, "Mfcc: n_mfcc is ", options_.n_mfcc,
          "; it must be from 1 to n_mels, which is ", bands);
  require(options_.ref > 0 && std::isfinite(options_.ref), "Mfcc: ref is ", options_.ref,
          "; it must be positive");
  require(options_.amin >= std::numeric_limits<float>::min() &&
              options_.amin <= std::numeric_limits<float>::max(),
          "Mfcc: amin is ", options_.amin, "; it must be a positive float32");
  require(options_.top_db.value_or(0) >= 0, "Mfcc: top_db is ", options_.top_db.value_or(0),
          "; it cannot be negative");
  const auto angle = torch::outer(torch::arange(options_.n_mfcc, torch::kDouble),
                                  (torch::arange(bands, torch::kDouble) + 0.5) * std::numbers::pi);
  const auto cosines = torch::cos(angle / bands) * std::sqrt(2.0 / bands);
  cosines[0].div_(std::numbers::sqrt2);
  dct = register_buffer("dct", cosines.to(torch::kFloat));
}

torch::Tensor MfccImpl::forward(const torch::Tensor& waves, const torch::Tensor& lengths) {
  const base_internal::NoAutocast no_autocast;
  const internal::Clips clips("Mfcc", dct.device(), waves, lengths);
  const auto framing = internal::framing_of("Mfcc", mel->stft->options());
  const auto power =
      internal::FilterBank{.stft = *mel->stft, .basis = mel->basis, .power = options_.mel.power}
          .apply(clips, framing);
  auto floor = torch::full({}, options_.amin, power.options());
  if (options_.top_db && power.numel() > 0) {
    floor = torch::maximum(floor, power.amax({1, 2}, true) * std::pow(10, -*options_.top_db / 10));
  }
  // In place where autograd allows it, so that a long clip needs no second copy.
  const auto floored = power.requires_grad() ? power.clamp_min(floor) : power.clamp_min_(floor);
  floored.log10_().sub_(std::log10(std::max(options_.ref, options_.amin)));
  auto result = torch::bmm((10 * dct.to(power.dtype())).expand({power.size(0), -1, -1}), floored);
  if (!clips.ragged) return result;
  return result.masked_fill_(
      ~internal::valid_frames(framing.count(clips.lengths()), result.size(2)), 0);
}

}  // namespace tutti::audio
