#include "tutti/audio/mel_stream.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {

MelStream::MelStream(MelSpectrogram mel)
    : mel_(std::move(mel)),
      forward_([module = mel_](const torch::Tensor& x) mutable { return module->forward(x); }) {}

MelStream::MelStream(LogMel log_mel) : mel_(log_mel->mel) {
  base_internal::require(!log_mel->options().normalize,
                         "MelStream: normalize is true, which needs the whole clip");
  forward_ = [module = std::move(log_mel)](const torch::Tensor& x) mutable {
    return std::get<0>(module->forward(x));
  };
}

torch::Tensor MelStream::frames(const torch::Tensor& samples, int64_t ready) const {
  if (ready == emitted_) {
    const auto type = samples.scalar_type() == torch::kDouble ? torch::kDouble : torch::kFloat;
    return torch::empty({samples.size(0), mel_->options().n_mels, 0},
                        samples.options().dtype(type));
  }
  const int64_t skipped = start_ / mel_->options().hop_length;
  return forward_(samples).slice(2, emitted_ - skipped, ready - skipped).contiguous();
}

torch::Tensor MelStream::push(const torch::Tensor& chunk) {
  const torch::NoGradGuard no_grad;
  const internal::Clips clips("MelStream", mel_->basis.device(), chunk, {});
  clips.require_finite();
  auto samples = clips.waves;
  if (tail_.defined()) {
    base_internal::require(samples.size(0) == tail_.size(0), "MelStream: the chunk has ",
                           samples.size(0), " rows, but earlier ones had ", tail_.size(0));
    samples = torch::cat({tail_, samples}, 1);
  }
  const auto framing = internal::framing_of("MelStream", mel_->stft->options());
  const int64_t received = start_ + samples.size(1);
  // The first frame's reflection reaches one sample further than the frame itself.
  const int64_t spare = received + framing.padding - framing.size;
  const int64_t whole = spare < 0 || received <= framing.padding ? 0 : spare / framing.hop + 1;
  const int64_t ready = std::min(whole, framing.count(received));
  auto result = frames(samples, ready);

  // Keep two samples before the next frame: one for the reflection of the clip's end, and one for
  // pre-emphasis.
  const int64_t needed = std::min(ready * framing.hop - framing.padding, received) - 2;
  const int64_t start = std::max(start_, needed / framing.hop * framing.hop);
  tail_ = samples.slice(1, start - start_).clone();
  start_ = start;
  emitted_ = ready;
  return result;
}

torch::Tensor MelStream::finish() {
  const torch::NoGradGuard no_grad;
  const auto samples = tail_.defined() ? tail_ : torch::empty({1, 0}, mel_->basis.options());
  auto result = frames(samples, frame_count(mel_->options(), start_ + samples.size(1)));
  tail_.reset();
  start_ = 0;
  emitted_ = 0;
  return result;
}

}  // namespace tutti::audio
