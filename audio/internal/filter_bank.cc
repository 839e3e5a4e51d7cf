#include "tutti/audio/internal/filter_bank.h"

#include <cmath>

#include "tutti/audio/internal/fourier.h"
#include "tutti/audio/internal/fused.h"
#include "tutti/audio/internal/require.h"

namespace tutti::audio::internal {

torch::Tensor FilterBank::apply(const Clips& clips, const Framing& framing) const {
  if (can_fuse(*this, clips, framing)) return apply_fused(*this, clips, framing);
  const FullPrecision full_precision;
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
  require(sample_rate > 0, module, ": sample_rate is ", sample_rate, "; it must be positive");
  require(power > 0 && std::isfinite(power), module, ": power is ", power, "; it must be positive");
  const double nyquist = sample_rate / 2.0;
  const double top = fmax.value_or(nyquist);
  require(top > 0 && top <= nyquist, module, ": fmax is ", top,
          " Hz; it must be positive and at most the Nyquist frequency, ", nyquist, " Hz");
  require(fmin >= 0 && fmin < top, module, ": fmin is ", fmin,
          " Hz; it must be at least 0 and below fmax, ", top, " Hz");
  return top;
}

}  // namespace tutti::audio::internal
