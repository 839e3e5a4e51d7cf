#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/asr/internal/loader.h"
#include "tutti/asr/internal/recipe.h"
#include "tutti/asr/internal/recognizer.h"
#include "tutti/asr/internal/scoring.h"
#include "tutti/train/optimizer.h"
#include "tutti/train/run.h"

namespace tutti::asr::internal {

// Trains a recogniser. The arguments must outlive it, and be the same on every rank.
class SpeechTask : public train::Task {
 public:
  SpeechTask(Recognizer& recognizer, const TrainingSet& set, const std::vector<Utterance>& valid,
             const Recipe& recipe, const train::RunOptions& options);

  train::Json plan() const override;
  train::NamedTensors state() override;
  int64_t begin_epoch(int64_t epoch) override;
  train::StepResult step(const train::Step& step) override;
  train::Json validate() override;
  void save(const std::filesystem::path& folder, const train::Json& history) override;

  // The last validation's, or else a new one's.
  Score score();

 private:
  Recognizer& recognizer_;
  const TrainingSet& set_;
  const std::vector<Utterance>& valid_;
  const Recipe& recipe_;
  const train::RunOptions& options_;
  train::Optimizer optimizer_;
  std::optional<Loader> loader_;
  std::optional<Score> score_;
};

}  // namespace tutti::asr::internal
