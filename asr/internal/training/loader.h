#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"
#include "tutti/asr/internal/data/batches.h"
#include "tutti/asr/internal/data/clips.h"
#include "tutti/asr/internal/inference/recognizer.h"
#include "tutti/asr/internal/model/model.h"
#include "tutti/asr/internal/training/recipe.h"
#include "tutti/dp/collective/process_group.h"
#include "tutti/train/prefetcher.h"

// Feeds training with batches of audio and tokens. Their order and speed depend only on the seed
// and the epoch, so a run can resume at any step.
namespace tutti::asr::internal {

// The clips to train on. Each fits its text.
struct TrainingSet {
  std::vector<std::string> texts() const;
  // Throws std::runtime_error, with the corpus's line, if it has changed or can no longer be read.
  at::Tensor read(int64_t clip, int64_t sample_rate) const;

  std::vector<Utterance> clips;
  std::vector<ClipSize> sizes;
  // Either is empty, or takes the place of each clip's audio or text.
  std::vector<at::Tensor> frames = {};
  std::vector<std::string> styled = {};
};

// For each clip, whether its text still fits when the recipe plays it faster.
std::vector<bool> fits_faster(const TrainingSet& set, const ModelConfig& config,
                              const Recipe& recipe);

// One epoch's steps for this rank, read from disk a few steps ahead. They depend on the arguments
// alone, which must outlive it. Ranks get shares of about equal length, or whole shards if `shards`
// is positive.
class Loader {
 public:
  Loader(const TrainingSet& set, const std::vector<bool>& fits_faster, const ModelConfig& config,
         const Recipe& recipe, uint64_t seed, int64_t epoch, const dp::ProcessGroup& group,
         int64_t shards = 0);
  Loader(const Loader&) = delete;

  int64_t steps() const;

  // A step's batches. After the first call, ask for the steps in order. Throws as TrainingSet::read
  // does.
  std::vector<Examples> take(int64_t step);

 private:
  std::vector<Examples> load(int64_t step) const;

  const TrainingSet& set_;
  const ModelConfig& config_;
  int64_t accumulate_;
  // What each clip is resampled to. Heard at the model's rate, that changes its speed.
  std::vector<int64_t> rates_;
  std::vector<Batch> batches_;
  std::vector<int64_t> first_rows_;
  // Last, because its threads use the rest until it is destroyed.
  std::optional<train::Prefetcher<std::vector<Examples>>> ahead_;
};

}  // namespace tutti::asr::internal
