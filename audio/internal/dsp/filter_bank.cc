#include "tutti/audio/internal/dsp/filter_bank.h"

#include <cmath>

#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/ops/backends.h"

namespace tutti::audio::internal {

const FilterBankKernel* FilterBank::kernel_for(const Clips& clips, const Framing& framing) const {
  const auto* kernel = ops::Backend<FilterBankKernel>::choose({clips.waves});
  const bool serves =
      kernel && kernel->fits(*this, framing) && !needs_gradient({clips.waves, stft.window, basis});
  return serves ? kernel : nullptr;
}

Features FilterBank::apply_and_count(const Clips& clips, const Framing& framing) const {
  const auto* kernel = kernel_for(clips, framing);
  Features features =
      kernel ? kernel->apply(*this, clips, framing) : Features{apply(clips, framing), {}};
  if (!features.counts.defined()) features.counts = framing.count(clips.lengths());
  return features;
}

torch::Tensor FilterBank::apply(const Clips& clips, const Framing& framing) const {
  if (const auto* kernel = kernel_for(clips, framing)) {
    return kernel->apply(*this, clips, framing).values;
  }
  const base_internal::NoAutocast no_autocast;
  const auto weights = basis.to(clips.feature_type()).t();
  return map_frames(clips, framing, [&](const torch::Tensor& frames) {
    const auto powers = transform(stft, frames).power(power).transpose(1, 2);
    const auto bands = torch::matmul(powers, weights).transpose(1, 2);
    // A trained basis may have negative weights.
    return log_guard ? (bands.clamp_min(0) + *log_guard).log() : bands;
  });
}

double checked_fmax(const char* module, int64_t sample_rate, double fmin,
                    std::optional<double> fmax, double power) {
  base_internal::require(sample_rate > 0, module, ": sample_rate is ", sample_rate,
                         "; it must be positive");
  base_internal::require(power > 0 && std::isfinite(power), module, ": power is ", power,
                         "; it must be positive");
  const double nyquist = sample_rate / 2.0;
  const double top = fmax.value_or(nyquist);
  base_internal::require(top > 0 && top <= nyquist, module, ": fmax is ", top,
                         " Hz; it must be positive and at most the Nyquist frequency, ", nyquist,
                         " Hz");
  base_internal::require(fmin >= 0 && fmin < top, module, ": fmin is ", fmin,
                         " Hz; it must be at least 0 and below fmax, ", top, " Hz");
  return top;
}

}  // namespace tutti::audio::internal
