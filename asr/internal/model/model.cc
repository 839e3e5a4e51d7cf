#include "tutti/asr/internal/model/model.h"

#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <bit>

#include "tutti/asr/internal/encoder/blocks.h"
#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/asr/internal/encoder/subsampling.h"
#include "tutti/asr/internal/heads/ctc.h"
#include "tutti/asr/internal/heads/transducer_head.h"

namespace tutti::asr::internal {
namespace {

at::Tensor below_peak(const at::Tensor& log_mel, const at::Tensor& frames) {
  const at::Tensor padding = padding_mask(frames, log_mel.size(2)).unsqueeze(1);
  const at::Tensor peak = log_mel.masked_fill(padding, -100).amax({1, 2}, /*keepdim=*/true);
  return (log_mel - peak).clamp_min(-16) / 4 + 2;
}

}  // namespace

int64_t ModelConfig::frames(int64_t samples) const {
  return encoded_length(encoder, audio::frame_count(mel, samples));
}

bool ModelConfig::fits(std::span<const int64_t> target, int64_t samples) const {
  const int64_t have = frames(samples);
  return have > 0 &&
         (head == HeadKind::kCtc ? ctc_min_frames(target) <= have
                                 : std::ssize(target) <= have * design.moves.most_tokens_in_frame);
}

audio::MelOptions speech_mel(int64_t sample_rate, int64_t bands) {
  const int64_t window = sample_rate / 40;
  return {.sample_rate = sample_rate,
          .n_fft = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(window))),
          .hop_length = sample_rate / 100,
          .n_mels = bands,
          .win_length = window,
          .pad_mode = audio::PadMode::kZeros};
}

audio::LogMel make_log_mel(const ModelConfig& config) {
  return audio::LogMel(audio::LogMelOptions{
      .mel = config.mel, .normalize = config.normalization == Normalization::kBands});
}

std::tuple<at::Tensor, at::Tensor> speech_features(audio::LogMelImpl& log_mel, at::Tensor waves,
                                                   const at::Tensor& lengths) {
  // The mel layer refuses a batch that has no frame at all.
  const int64_t missing = log_mel.options().mel.hop_length - waves.size(1);
  if (missing > 0) waves = at::constant_pad_nd(waves, {0, missing});
  const auto [values, frames] = log_mel.forward(waves, lengths);
  return {log_mel.options().normalize ? values : below_peak(values, frames), frames};
}

std::pair<std::string, std::shared_ptr<Head>> make_head(const ModelConfig& config) {
  const int64_t classes = config.tokens.classes();
  if (config.head == HeadKind::kCtc) {
    return {"ctc", std::make_shared<CtcHeadImpl>(config.encoder.width, classes)};
  }
  return {"transducer",
          std::make_shared<TransducerHeadImpl>(
              TransducerOptions{config.encoder, classes, config.decoder_width}, config.design)};
}

SpeechModelImpl::SpeechModelImpl(const ModelConfig& config, const SpeechModelOptions& options)
    : layers_(config.encoder.layers),
      frozen_layers_(layers_ - options.train_layers.value_or(layers_)) {
  log_mel_ = register_module("features", make_log_mel(config));
  if (options.masks) augment_ = register_module("augment", audio::SpecAugment(*options.masks));
  {
    std::optional<WeightsWillBeLoaded> lazily;
    if (options.encoder_will_be_loaded) lazily.emplace();
    encoder = register_module("encoder", ConformerEncoder(config.encoder));
  }
  const auto parts = encoder->named_children();
  subsampling = std::dynamic_pointer_cast<SubsamplingImpl>(parts["subsampling"]);
  blocks = std::dynamic_pointer_cast<ConformerBlocksImpl>(parts["blocks"]);
  const auto [name, module] = make_head(config);
  head = register_module(name, module);
  if (!options.train_layers) return;

  always_in_eval_ = blocks->children();
  always_in_eval_.resize(frozen_layers_);
  always_in_eval_.push_back(subsampling);
  for (const auto& frozen : always_in_eval_) {
    for (const at::Tensor& parameter : frozen->parameters()) parameter.requires_grad_(false);
  }
  for (const auto& part : blocks->named_modules("", /*include_self=*/false)) {
    if (part.key().ends_with("batch_norm")) always_in_eval_.push_back(part.value());
  }
  for (const auto& part : always_in_eval_) part->eval();
}

void SpeechModelImpl::train(bool on) {
  Module::train(on);
  for (const auto& part : always_in_eval_) part->eval();
}

std::tuple<at::Tensor, at::Tensor> SpeechModelImpl::subsample(const at::Tensor& waves,
                                                              const at::Tensor& lengths) {
  auto [values, frames] = speech_features(*log_mel_, waves, lengths);
  if (augment_) values = augment_->forward(values, frames);
  return subsampling->forward(values.transpose(1, 2), frames);
}

at::Tensor SpeechModelImpl::forward(const at::Tensor& waves, const at::Tensor& lengths) {
  const auto [x, frames] = subsample(waves, lengths);
  return blocks->forward(x, frames);
}

std::tuple<at::Tensor, at::Tensor> SpeechModelImpl::lower(const at::Tensor& waves,
                                                          const at::Tensor& lengths) {
  const auto [x, frames] = subsample(waves, lengths);
  return {blocks->forward_some(x, frames, 0, frozen_layers_), frames};
}

at::Tensor SpeechModelImpl::upper(const at::Tensor& x, const at::Tensor& frames) {
  return blocks->forward_some(x, frames, frozen_layers_, layers_);
}

}  // namespace tutti::asr::internal
