#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/model/model.h"
#include "tutti/audio/spec_augment.h"

// The presets of //asr:train. A flag overrides one field of the chosen preset.
namespace tutti::asr::internal {

// A model's size and how to train it.
struct Recipe {
  ConformerOptions encoder = {};
  Normalization normalization = Normalization::kPeak;
  HeadKind head = HeadKind::kCtc;
  int64_t decoder_width = 320;
  // Chosen from the texts if absent.
  std::optional<TokenKind> tokens = std::nullopt;
  int64_t vocab_size = 1024;

  int64_t epochs = 1;
  // A batch ends at either limit. They count over all replicas and ranks, and padding too.
  int64_t batch_size = 1 << 20;
  double batch_seconds = 1e6;
  // Batches in a step.
  int64_t accumulate = 1;
  double learning_rate = 1e-3;
  // The share of the run in which the learning rate rises.
  double warmup = 0.15;
  double weight_decay = 0.05;
  // AdamW's.
  double epsilon = 1e-8;
  double max_gradient_norm = 1;
  // As SpeechModelOptions::train_layers.
  std::optional<int64_t> train_layers = std::nullopt;
  std::optional<audio::SpecAugmentOptions> masks = std::nullopt;
  // Each epoch plays a clip this much slower, this much faster, or as it is.
  double speed_perturbation = 0;
};

// Throws std::invalid_argument for an unknown name.
Recipe preset(std::string_view name);

// For a Parakeet that keeps its head.
Recipe adaptation();

}  // namespace tutti::asr::internal
