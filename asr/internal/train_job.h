#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "tutti/asr/internal/recipe.h"
#include "tutti/asr/internal/tokens.h"
#include "tutti/dp/collective/process_group.h"
#include "tutti/train/precision.h"

namespace tutti::asr::internal {

// What //asr:train's flags ask for.
struct TrainJob {
  // Empty for synthetic speech, made by the program `flite`.
  std::filesystem::path train;
  // Empty to hold out some of the training clips.
  std::filesystem::path valid;
  // Empty for a fresh folder under runs/.
  std::filesystem::path out;
  std::filesystem::path flite;
  std::string devices = "auto";
  Recipe recipe;
  // Chosen from the training clips if absent.
  std::optional<TokenKind> tokens;
  std::optional<int64_t> sample_rate;
  train::Precision precision = train::Precision::kFloat32;
  uint64_t seed = 0;
  // Steps between logged losses; zero for none.
  int64_t log_every = 0;
};

// Checks the inputs, trains, writes the model folder and prints the results. Every rank calls it,
// and only rank 0 writes and prints. Bad input makes all ranks throw before any file is written.
void run_train_job(const TrainJob& job, const dp::ProcessGroup& group);

}  // namespace tutti::asr::internal
