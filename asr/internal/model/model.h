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
#include <vector>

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
  // Only a Parakeet has another than the default, and only its own format holds it.
  TransducerDesign design = {};
  Tokens tokens = {};
  // Longer recordings are transcribed in parts.
  int64_t window_seconds = 30;
  // How much of the next part the model hears too, since it may add a word where the audio ends.
  // Only a Parakeet's word times are good enough to tell the parts apart again, so our format
  // does not hold this.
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

struct SpeechModelOptions {
  // If given, it masks bands and frames in training mode.
  std::optional<audio::SpecAugmentOptions> masks = std::nullopt;
  // If given, only the head and so many of the last blocks learn. The rest stays in eval mode, and
  // so does every BatchNorm.
  std::optional<int64_t> train_layers = std::nullopt;
  // Whether the encoder's weights may start undefined.
  bool encoder_will_be_loaded = false;
};

// From waves to what the head takes. The mel layer is part of it, so it runs on the replicas too.
class SpeechModelImpl : public torch::nn::Module {
 public:
  explicit SpeechModelImpl(const ModelConfig& config, const SpeechModelOptions& options = {});

  // waves [B, samples] and their int64 lengths [B], on the model's device -> [B, T, width].
  at::Tensor forward(const at::Tensor& waves, const at::Tensor& lengths);
  // The same in two halves: the blocks that do not learn, which also gives the rows' frames, and
  // the others.
  std::tuple<at::Tensor, at::Tensor> lower(const at::Tensor& waves, const at::Tensor& lengths);
  at::Tensor upper(const at::Tensor& x, const at::Tensor& frames);

  void train(bool on = true) override;

  ConformerEncoder encoder{nullptr};
  // The encoder's parts.
  std::shared_ptr<SubsamplingImpl> subsampling;
  std::shared_ptr<ConformerBlocksImpl> blocks;
  std::shared_ptr<Head> head;

 private:
  std::tuple<at::Tensor, at::Tensor> subsample(const at::Tensor& waves, const at::Tensor& lengths);

  audio::LogMel log_mel_{nullptr};
  audio::SpecAugment augment_{nullptr};
  size_t layers_, frozen_layers_;
  std::vector<std::shared_ptr<torch::nn::Module>> always_in_eval_;
};
TORCH_MODULE(SpeechModel);

}  // namespace tutti::asr::internal
