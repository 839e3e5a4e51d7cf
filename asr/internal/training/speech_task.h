#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tutti/asr/internal/inference/recognizer.h"
#include "tutti/asr/internal/model/model_files.h"
#include "tutti/asr/internal/text/scoring.h"
#include "tutti/asr/internal/training/loader.h"
#include "tutti/asr/internal/training/train_job.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/internal/trainer/optimizer.h"
#include "tutti/internal/trainer/run.h"

namespace tutti::asr::internal {

// In the plan of a run whose model stays a Parakeet.
inline constexpr const char* kParakeetSetting = "Parakeet format";

// Trains a recogniser. The arguments must outlive it, and be the same on every rank. With a
// `parakeet`, the model is saved in the format of that folder.
class SpeechTask : public trainer::Task {
 public:
  SpeechTask(Recognizer& recognizer, const TrainingSet& set, const std::vector<Utterance>& valid,
             const TrainJob& job, const trainer::RunOptions& options,
             const ModelFolder* parakeet = nullptr);

  io::Json plan() const override;
  void add_to(train::Checkpoints& checkpoints) override;
  int64_t begin_epoch(int64_t epoch) override;
  trainer::StepResult step(const trainer::Step& step) override;
  io::Json validate() override;
  void save(const std::filesystem::path& folder, const io::Json& history) override;

  // The last validation's, or else a new one's.
  Score score();
  const trainer::Optimizer& optimizer() const { return optimizer_; }

 private:
  Recognizer& recognizer_;
  const TrainingSet& set_;
  const std::vector<Utterance>& valid_;
  const Recipe& recipe_;
  const bool fine_tunes_;
  const std::vector<bool> fits_faster_;
  const trainer::RunOptions& options_;
  const ModelFolder* parakeet_;
  // What a checkpoint holds, and a checksum of the frozen rest.
  torch::nn::Module stored_;
  std::string frozen_;
  trainer::Optimizer optimizer_;
  // From the first epoch on, only the optimizer changes the weights.
  std::optional<dp::WeightHold> held_;
  std::optional<Loader> loader_;
  std::optional<Score> score_;
};

}  // namespace tutti::asr::internal
