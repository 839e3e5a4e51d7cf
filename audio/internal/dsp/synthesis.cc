#include "tutti/audio/internal/dsp/synthesis.h"

#include <algorithm>

#include "tutti/internal/base/require.h"

namespace tutti::audio::internal {
namespace {

using base_internal::require;

// A smaller sum of squared windows counts as no cover.
constexpr double kLeastEnvelope = 1e-10;
constexpr int64_t kMostStrips = 16;

}  // namespace

void require_spectrogram(const char* module, const char* name, const torch::Tensor& input,
                         int64_t bands, c10::Device device) {
  require(input.defined(), module, ": ", name, " is an undefined tensor");
  require(input.is_floating_point() && input.dim() == 3 && input.size(1) == bands, module, ": ",
          name, " is ", input.scalar_type(), " of shape ", input.sizes(),
          "; it must be floating point of shape [B, ", bands, ", frames]");
  require(input.device() == device, module, ": ", name, " is on ", input.device(),
          " but the module is on ", device, "; move one of them with to()");
}

void require_no_gaps(const char* module, const Framing& framing, int64_t win_length) {
  require(framing.hop <= win_length, module, ": hop_length is ", framing.hop,
          ", which leaves gaps between windows of ", win_length, " samples");
}

int64_t samples_beyond(const Framing& framing, int64_t frames) {
  return (frames + (framing.drop_last ? 1 : 0)) * framing.hop + framing.size - 2 * framing.padding;
}

void zero_unreal_parts(const torch::Tensor& parts, int64_t size) {
  parts.select(2, 0).select(2, 1).zero_();
  if (size % 2 == 0) parts.select(2, -1).select(2, 1).zero_();
}

torch::Tensor overlap_add(const torch::Tensor& frames, const torch::Tensor& window, int64_t hop) {
  const int64_t rows = frames.size(0);
  const int64_t count = frames.size(1);
  const int64_t size = window.size(0);
  const int64_t samples = (count - 1) * hop + size;
  const int64_t strips = (size + hop - 1) / hop;
  if (!frames.is_cpu() || strips > kMostStrips || needs_gradient({frames, window})) {
    return at::unfold_backward(frames * window, {rows, samples}, 1, size, hop);
  }
  // The CPU's unfold_backward is not vectorised. Strips that are one hop wide never overlap.
  const auto sum = torch::zeros({rows, count + strips - 1, hop}, frames.options());
  for (int64_t strip = 0; strip < strips; ++strip) {
    const int64_t width = std::min(hop, size - strip * hop);
    sum.narrow(1, strip, count)
        .narrow(2, 0, width)
        .addcmul_(frames.narrow(2, strip * hop, width), window.narrow(0, strip * hop, width));
  }
  return sum.flatten(1).narrow(1, 0, samples);
}

torch::Tensor overlap_gain(const torch::Tensor& used, const torch::Tensor& window, int64_t hop) {
  const auto ones = used.transpose(1, 2).to(window.dtype()).expand({-1, -1, window.size(0)});
  const auto envelope = overlap_add(ones, window.square(), hop);
  const auto uncovered = envelope <= kLeastEnvelope;
  return envelope.masked_fill(uncovered, 1).reciprocal().masked_fill(uncovered, 0);
}

}  // namespace tutti::audio::internal
