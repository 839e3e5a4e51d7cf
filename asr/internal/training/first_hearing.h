#pragma once

#include "tutti/asr/internal/inference/recognizer.h"
#include "tutti/asr/internal/training/loader.h"
#include "tutti/asr/internal/training/recipe.h"

namespace tutti::asr::internal {

// Runs the model that fine-tuning starts from over the clips once, if that serves either of two
// ends. It fills in TrainingSet::frames if the frozen layers' output cannot change and fits in
// memory. With `may_restyle`, it fills in TrainingSet::styled if the texts lack the model's case
// and punctuation. The results depend on neither the replicas nor the ranks, which each do all of
// it.
void hear_first(Recognizer& recognizer, const Recipe& recipe, bool may_restyle, bool shows_progress,
                TrainingSet& set);

}  // namespace tutti::asr::internal
