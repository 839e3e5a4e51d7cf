#include "tutti/audio/internal/dsp/phase_retrieval.h"

#include "tutti/audio/internal/dsp/synthesis.h"
#include "tutti/internal/ops/backends.h"

namespace tutti::audio::internal {

PhaseRetrieval::PhaseRetrieval(const Framing& framing, const torch::Tensor& window,
                               const torch::Tensor& lengths, int64_t frames)
    : framing(framing), window(window) {
  const int64_t span = (frames - 1) * framing.hop + framing.size;
  const auto ends = lengths.unsqueeze(1);
  const auto index = padded_positions(ends, framing, -framing.padding, span - framing.padding);
  const auto outside = (index < 0) | (index >= ends.clamp_max(span - framing.padding));
  sources = (index + framing.padding).clamp(0, span - 1).expand({ends.size(0), -1}).contiguous();
  gain = overlap_gain(valid_frames(framing.count(lengths), frames), window, framing.hop)
             .gather(1, sources)
             .masked_fill(outside, 0);
}

torch::Tensor PhaseRetrieval::synthesize(const torch::Tensor& spectrum) const {
  return overlap_add(at::fft_irfft(spectrum, framing.size), window, framing.hop);
}

torch::Tensor PhaseRetrieval::padded(const torch::Tensor& sum) const {
  return sum.gather(1, sources.expand({sum.size(0), -1})) * gain;
}

torch::Tensor PhaseRetrieval::iterate(const torch::Tensor& sum, const torch::Tensor& magnitudes,
                                      int64_t n_iter, double weight) const {
  const auto* kernel = ops::Backend<PhaseRetrievalKernel>::choose({sum, magnitudes, window});
  if (kernel && kernel->fits(framing) && !needs_gradient({sum, magnitudes, window})) {
    return kernel->iterate(*this, sum, magnitudes, n_iter, weight);
  }
  const auto targets =
      magnitudes.transpose(1, 2).contiguous().to(c10::toComplexType(sum.scalar_type()));
  auto result = sum;
  torch::Tensor previous;
  for (int64_t i = 0; i < n_iter; ++i) {
    const auto rebuilt = at::fft_rfft(padded(result).unfold(1, framing.size, framing.hop) * window);
    const auto ahead = i == 0 || weight == 0 ? rebuilt : rebuilt.sub(previous, weight);
    result = synthesize(ahead.sgn() * targets);
    previous = rebuilt;
  }
  return result;
}

}  // namespace tutti::audio::internal
