#include "tutti/asr/internal/training/recipe.h"

#include <absl/strings/ascii.h>

#include <cmath>
#include <stdexcept>
#include <string>

namespace tutti::asr::internal {
namespace {

Recipe tiny() {
  return {
      .encoder = {.bands = 40,
                  .width = 96,
                  .layers = 2,
                  .heads = 4,
                  .kernel_size = 15,
                  .subsampling_channels = 32},
      .decoder_width = 96,
      .epochs = 20,
      .batch_size = 32,
      .batch_seconds = 320,
      .learning_rate = 3e-3,
      .masks = {{.frequency_masks = 2, .frequency_width = 6, .time_masks = 2, .time_ratio = 0.08}}};
}

// The synthetic corpus has few clips, so smaller batches give it enough steps.
Recipe demo() {
  Recipe recipe = tiny();
  recipe.epochs = 12;
  recipe.batch_size = 8;
  recipe.learning_rate = 2e-3;
  return recipe;
}

// Tuned with nine of the training set's speakers held out.
Recipe an4() {
  return {
      .encoder = {.bands = 40,
                  .width = 96,
                  .layers = 3,
                  .heads = 4,
                  .kernel_size = 15,
                  .subsampling_channels = 24,
                  .scale_input = true},
      .decoder_width = 96,
      .epochs = 70,
      .batch_seconds = 24,
      .learning_rate = 2.5e-3,
      .warmup = 0.1,
      .masks = {{.frequency_masks = 2, .frequency_width = 7, .time_masks = 4, .time_ratio = 0.05}},
      .speed_perturbation = 0.1};
}

// The sizes, masks and peak rate of Gulati et al. (2020).
Recipe paper(int64_t layers, int64_t width, int64_t heads, int64_t decoder_width) {
  return {.encoder = {.width = width,
                      .layers = layers,
                      .heads = heads,
                      .kernel_size = 32,
                      .subsampling_channels = width},
          .normalization = Normalization::kBands,
          .head = HeadKind::kTransducer,
          .decoder_width = decoder_width,
          .tokens = TokenKind::kPieces,
          .epochs = 100,
          .batch_seconds = 300,
          .accumulate = 4,
          .learning_rate = 0.05 / std::sqrt(width),
          .warmup = 0.05,
          .weight_decay = 0.01,
          .masks = audio::SpecAugmentOptions(),
          .speed_perturbation = 0.1};
}

}  // namespace

// Chosen with some of AN4's training speakers held out.
Recipe adaptation() {
  return {.epochs = 3,
          .batch_seconds = 40,
          .learning_rate = 1e-4,
          .warmup = 0.1,
          .weight_decay = 0,
          // Otherwise the tiny gradients of the tokens that the texts lack would drive those out.
          .epsilon = 1e-5,
          .train_layers = 2};
}

Recipe preset(std::string_view name) {
  const std::string key = absl::AsciiStrToLower(name);
  if (key == "tiny") return tiny();
  if (key == "demo") return demo();
  if (key == "an4") return an4();
  if (key == "s") return paper(16, 144, 4, 320);
  if (key == "m") return paper(16, 256, 4, 640);
  if (key == "l") return paper(17, 512, 8, 640);
  throw std::invalid_argument("unknown preset '" + std::string(name) +
                              "': use tiny, demo, an4, S, M or L");
}

}  // namespace tutti::asr::internal
