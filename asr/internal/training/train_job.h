#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "tutti/asr/internal/training/recipe.h"
#include "tutti/internal/trainer/run.h"

namespace tutti::asr::internal {

// What //asr:train's flags ask for.
struct TrainJob {
  // Empty for synthetic speech, made by the program `flite`.
  std::filesystem::path train = {};
  // Empty to hold out some of the training clips.
  std::filesystem::path valid = {};
  // A model to start from. It overrides the recipe's model.
  std::filesystem::path init = {};
  std::filesystem::path flite = {};
  Recipe recipe = {};
  // If given, it replaces `recipe` for a Parakeet that keeps its head.
  std::optional<Recipe> adaptation = std::nullopt;
  // This overrides both recipes.
  std::optional<int64_t> train_layers = std::nullopt;
  // These override both the recipe and `init`.
  std::optional<HeadKind> head = std::nullopt;
  std::optional<TokenKind> tokens = std::nullopt;
  std::filesystem::path piece_model = {};
  // Chosen from the training clips if absent.
  std::optional<int64_t> sample_rate = std::nullopt;
  // For the clips that name none. If absent, their channels are mixed.
  std::optional<int64_t> channel = std::nullopt;
};

// Checks the inputs, trains, writes the model folder and prints the results. Every rank calls it,
// and only rank 0 writes and prints. Bad input makes all ranks throw before any file is written.
void run_train_job(TrainJob job, const trainer::RunOptions& options);

}  // namespace tutti::asr::internal
