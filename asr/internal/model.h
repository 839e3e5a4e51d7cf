#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/pimpl.h>

#include <cstdint>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/tokens.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/spec_augment.h"

namespace tutti::asr::internal {

// Everything that is needed to build a model again.
struct ModelConfig {
  // Frames are centred and padded with zeros; there are `encoder.bands` mel bands.
  int64_t sample_rate = 16000;
  int64_t n_fft = 512;
  int64_t win_length = 400;
  int64_t hop_length = 160;
  ConformerOptions encoder;
  Tokens tokens;

  // Windows of 25 ms, every 10 ms.
  static ModelConfig for_rate(int64_t sample_rate, const ConformerOptions& encoder, Tokens tokens);

  audio::MelOptions mel() const;

  // The frames of logits for a clip of that many samples.
  int64_t frames(int64_t samples) const;
};

// Waves in, CTC logits out. The mel layer is part of it, so it runs on the replicas too.
class CtcModelImpl : public torch::nn::Module {
 public:
  // With `augment`, it masks bands and frames in training mode.
  explicit CtcModelImpl(const ModelConfig& config, bool augment = false);

  // waves [B, samples] and their int64 lengths [B], on the model's device -> [B, T, tokens + 1].
  at::Tensor forward(const at::Tensor& waves, const at::Tensor& lengths);

 private:
  audio::LogMel features_{nullptr};
  audio::SpecAugment augment_{nullptr};
  ConformerEncoder encoder_{nullptr};
  torch::nn::Linear head_{nullptr};
};
TORCH_MODULE(CtcModel);

}  // namespace tutti::asr::internal
