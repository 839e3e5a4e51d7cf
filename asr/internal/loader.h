#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <vector>

#include "tutti/asr/corpus/utterance.h"
#include "tutti/asr/internal/batches.h"
#include "tutti/asr/internal/clips.h"
#include "tutti/asr/internal/model.h"
#include "tutti/asr/internal/recipe.h"
#include "tutti/asr/internal/recognizer.h"
#include "tutti/dp/collective/process_group.h"

namespace tutti::asr::internal {

// The clips to train on. Each fits its text.
struct TrainingSet {
  std::vector<Utterance> clips;
  std::vector<ClipSize> sizes;
};

// One epoch's steps for this rank, read from disk a few steps ahead. They depend on the arguments
// alone, which must outlive it. Ranks get shares of about equal length.
class Loader {
 public:
  Loader(const TrainingSet& set, const ModelConfig& config, const Recipe& recipe, uint64_t seed,
         int64_t epoch, const dp::ProcessGroup& group);
  Loader(const Loader&) = delete;

  int64_t steps() const;

  // A step's batches. After the first call, ask for the steps in order. Throws std::runtime_error,
  // with the corpus's line, if a clip can no longer be read.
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
  std::deque<std::future<std::vector<Examples>>> ahead_;
};

}  // namespace tutti::asr::internal
