#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/heads/head.h"
#include "tutti/asr/internal/heads/transducer_design.h"
#include "tutti/asr/internal/text/tokens.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/spec_augment.h"

// The whole recogniser as one module: features, encoder and head. Its configuration is what a model
// folder stores beside the weights.
namespace tutti::asr::internal {

enum class HeadKind { kCtc, kTransducer };

enum class Normalization {
  // Maps the 70 dB below each clip's loudest bin to [-2, 2]. Unlike the other, it keeps the
  // spectrum of a clip that holds a single short word.
  kPeak,
  // Gives each band of a clip zero mean and unit deviation.
  kBands,
};

// Everything that is needed to build a model again.
struct ModelConfig {
  // Its n_mels are the encoder's bands.
  audio::MelOptions mel = {};
  Normalization normalization = Normalization::kPeak;
  ConformerOptions encoder = {};
  HeadKind head = HeadKind::kCtc;
  int64_t decoder_width = 320;
  // Only a Parakeet has another than the default, and it is never saved.
  TransducerDesign design = {};
  Tokens tokens = {};
  // Longer recordings are transcribed in parts.
  int64_t window_seconds = 30;
  // How much of the next part the model hears too, since it may add a word where the audio ends.
  // Only a Parakeet's word times are good enough to tell the parts apart again, so this is never
  // saved.
  int64_t context_seconds = 0;

  // The encoder's frames for a clip of that many samples.
  int64_t frames(int64_t samples) const;
  // Whether the head can emit the tokens within such a clip.
  bool fits(std::span<const int64_t> target, int64_t samples) const;
};

// Windows of 25 ms, every 10 ms, centred and padded with zeros.
audio::MelOptions speech_mel(int64_t sample_rate, int64_t bands);

audio::LogMel make_log_mel(const ModelConfig& config);

// waves [B, samples] and their int64 lengths [B], on the layer's device -> [B, bands, frames] and
// the rows' frames.
std::tuple<at::Tensor, at::Tensor> speech_features(audio::LogMelImpl& log_mel, at::Tensor waves,
                                                   const at::Tensor& lengths);

// With the name that it has in the model.
std::pair<std::string, std::shared_ptr<Head>> make_head(const ModelConfig& config);

// From waves to what the head takes. The mel layer is part of it, so it runs on the replicas too.
class SpeechModelImpl : public torch::nn::Module {
 public:
  // With `masks`, it masks bands and frames in training mode.
  explicit SpeechModelImpl(const ModelConfig& config,
                           const std::optional<audio::SpecAugmentOptions>& masks = std::nullopt);

  // waves [B, samples] and their int64 lengths [B], on the model's device -> [B, T, width].
  at::Tensor forward(const at::Tensor& waves, const at::Tensor& lengths);

  ConformerEncoder encoder{nullptr};
  std::shared_ptr<Head> head;

 private:
  audio::LogMel log_mel_{nullptr};
  audio::SpecAugment augment_{nullptr};
};
TORCH_MODULE(SpeechModel);

}  // namespace tutti::asr::internal
