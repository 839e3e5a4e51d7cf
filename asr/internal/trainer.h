#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tutti/asr/internal/corpus.h"
#include "tutti/asr/internal/model.h"
#include "tutti/asr/internal/recipe.h"
#include "tutti/asr/internal/recognizer.h"
#include "tutti/asr/internal/text.h"
#include "tutti/dp/collective/process_group.h"

// Every rank calls these functions with the same clips and options.
namespace tutti::asr::internal {

struct TrainOptions {
  Recipe recipe;
  // Orders the batches. Weights and dropout follow torch::manual_seed.
  uint64_t seed = 0;
  dp::ProcessGroup group = {};
  // Gets each step's number, from 1, and its 0-d loss, which it waits for only by reading it.
  std::function<void(int64_t step, const at::Tensor& loss)> after_step = {};
  // Gets each epoch's number, from 1, and the mean of its steps' losses.
  std::function<void(int64_t epoch, double loss)> after_epoch = {};
};

// Removes the clips that have too few frames for their texts, and returns their lines.
std::vector<int64_t> drop_unalignable(const ModelConfig& config, std::vector<Clip>& clips);

// Trains with AdamW. Throws std::runtime_error after an epoch whose loss is not finite.
void fit(Recognizer& recognizer, const std::vector<Clip>& clips, const TrainOptions& options);

// Scores each clip once, on one of the ranks. All ranks get the total.
WordErrors evaluate(Recognizer& recognizer, const std::vector<Clip>& clips,
                    const dp::ProcessGroup& group);

}  // namespace tutti::asr::internal
