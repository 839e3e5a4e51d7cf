#include "tutti/audio/log_mel.h"

#include <limits>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/filter_bank.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/standardize.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {
namespace {

constexpr double kDeviationGuard = 1e-5;

}  // namespace

LogMelImpl::LogMelImpl(const LogMelOptions& options) : options_(options) { LogMelImpl::reset(); }

void LogMelImpl::reset() {
  base_internal::require(options_.log_guard >= std::numeric_limits<float>::min() &&
                             options_.log_guard <= std::numeric_limits<float>::max(),
                         "LogMel: log_guard is ", options_.log_guard,
                         "; it must be a positive float32");
  mel = register_module("mel", MelSpectrogram(options_.mel));
}

std::tuple<torch::Tensor, torch::Tensor> LogMelImpl::forward(const torch::Tensor& waves,
                                                             const torch::Tensor& lengths) {
  const base_internal::NoAutocast no_autocast;
  const internal::Clips clips("LogMel", mel->basis.device(), waves, lengths);
  const auto framing = internal::framing_of("LogMel", mel->stft->options());
  const internal::FilterBank bank{.stft = *mel->stft,
                                  .basis = mel->basis,
                                  .power = options_.mel.power,
                                  .log_guard = options_.log_guard};
  auto [features, counts] = bank.apply_and_count(clips, framing);
  if (options_.normalize) features = internal::standardized(features, counts, kDeviationGuard);
  if (lengths.defined() && lengths.device() != counts.device()) counts = framing.count(lengths);
  return {features, counts};
}

}  // namespace tutti::audio
