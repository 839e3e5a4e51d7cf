#include "tutti/audio/log_mel.h"

#include <limits>

#include "tutti/audio/internal/clips.h"
#include "tutti/audio/internal/filter_bank.h"
#include "tutti/audio/internal/fourier.h"
#include "tutti/audio/internal/fused.h"
#include "tutti/audio/internal/require.h"

namespace tutti::audio {
namespace {

constexpr double kDeviationGuard = 1e-5;

// Works in place, so that a long clip needs no second copy.
torch::Tensor normalized(const torch::Tensor& features, const torch::Tensor& counts) {
  if (features.is_cpu() && features.scalar_type() == torch::kFloat && !features.requires_grad()) {
    internal::standardize_fused(features, counts, kDeviationGuard);
    return features;
  }
  const auto past_end = ~internal::valid_frames(counts, features.size(2));
  const auto n = counts.view({counts.size(0), 1, 1}).to(features.scalar_type());
  // Measured from its first frame, a constant band is exactly zero. Otherwise the rounding of its
  // mean would be magnified by 1 / kDeviationGuard.
  features.sub_(features.slice(2, 0, 1).detach().clone()).masked_fill_(past_end, 0);
  features.sub_(features.sum(2, true) / n.clamp_min(1)).masked_fill_(past_end, 0);
  // Unlike a square root, the norm has a finite gradient at zero.
  const auto deviation = at::linalg_vector_norm(features, 2, 2, true) / (n - 1).clamp_min(1).sqrt();
  const auto divisor = deviation + kDeviationGuard;
  return features.requires_grad() ? features / divisor : features.div_(divisor);
}

}  // namespace

LogMelImpl::LogMelImpl(const LogMelOptions& options) : options_(options) { LogMelImpl::reset(); }

void LogMelImpl::reset() {
  internal::require(options_.log_guard >= std::numeric_limits<float>::min() &&
                        options_.log_guard <= std::numeric_limits<float>::max(),
                    "LogMel: log_guard is ", options_.log_guard, "; it must be a positive float32");
  mel = register_module("mel", MelSpectrogram(options_.mel));
}

std::tuple<torch::Tensor, torch::Tensor> LogMelImpl::forward(const torch::Tensor& waves,
                                                             const torch::Tensor& lengths) {
  const internal::FullPrecision full_precision;
  const internal::Clips clips("LogMel", mel->basis.device(), waves, lengths);
  const auto framing = internal::framing_of("LogMel", mel->stft->options());
  const internal::FilterBank bank{.stft = *mel->stft,
                                  .basis = mel->basis,
                                  .power = options_.mel.power,
                                  .log_guard = options_.log_guard};
  auto features = bank.apply(clips, framing);
  auto counts = framing.count(clips.lengths);
  if (options_.normalize) features = normalized(features, counts);
  if (lengths.defined() && lengths.device() != counts.device()) counts = framing.count(lengths);
  return {features, counts};
}

}  // namespace tutti::audio
