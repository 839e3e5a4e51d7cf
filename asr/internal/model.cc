#include "tutti/asr/internal/model.h"

#include <bit>
#include <tuple>
#include <utility>

#include "tutti/asr/internal/padding.h"

namespace tutti::asr::internal {
namespace {

// Maps the 70 dB below each clip's loudest bin to [-2, 2]. That removes the recording's gain but,
// unlike a mean for each band, keeps the spectrum of a clip that holds a single short word.
at::Tensor below_peak(const at::Tensor& log_mel, const at::Tensor& frames) {
  const at::Tensor padding = padding_mask(frames, log_mel.size(2)).unsqueeze(1);
  const at::Tensor peak = log_mel.masked_fill(padding, -100).amax({1, 2}, /*keepdim=*/true);
  return (log_mel - peak).clamp_min(-16) / 4 + 2;
}

}  // namespace

ModelConfig ModelConfig::for_rate(int64_t sample_rate, const ConformerOptions& encoder,
                                  Tokens tokens) {
  const int64_t window = sample_rate / 40;
  return {.sample_rate = sample_rate,
          .n_fft = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(window))),
          .win_length = window,
          .hop_length = sample_rate / 100,
          .encoder = encoder,
          .tokens = std::move(tokens)};
}

audio::MelOptions ModelConfig::mel() const {
  return {.sample_rate = sample_rate,
          .n_fft = n_fft,
          .hop_length = hop_length,
          .n_mels = encoder.bands,
          .win_length = win_length,
          .pad_mode = audio::PadMode::kZeros};
}

int64_t ModelConfig::frames(int64_t samples) const {
  return encoded_length(encoder, audio::frame_count(mel(), samples));
}

CtcModelImpl::CtcModelImpl(const ModelConfig& config, bool augment) {
  features_ = register_module("features", audio::LogMel(audio::LogMelOptions{.mel = config.mel()}));
  if (augment) {
    const audio::SpecAugmentOptions masks{.frequency_masks = 2,
                                          .frequency_width = config.encoder.bands / 6,
                                          .time_masks = 2,
                                          .time_ratio = 0.08};
    augment_ = register_module("augment", audio::SpecAugment(masks));
  }
  encoder_ = register_module("encoder", ConformerEncoder(config.encoder));
  head_ = register_module("ctc_head",
                          torch::nn::Linear(config.encoder.width, config.tokens.blank() + 1));
}

at::Tensor CtcModelImpl::forward(const at::Tensor& waves, const at::Tensor& lengths) {
  auto [features, frames] = features_->forward(waves, lengths);
  features = below_peak(features, frames);
  if (augment_) features = augment_->forward(features, frames);
  return head_(std::get<0>(encoder_->forward(features.transpose(1, 2), frames)));
}

}  // namespace tutti::asr::internal
