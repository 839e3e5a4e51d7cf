#pragma once

#include <optional>
#include <vector>

#include "tutti/asr/internal/model/model.h"
#include "tutti/asr/internal/model/model_files.h"
#include "tutti/asr/internal/training/loader.h"
#include "tutti/asr/internal/training/train_job.h"

// Everything that //asr:train settles before the first step. Bad input is found here, before any
// file is written.
namespace tutti::asr::internal {

struct Prepared {
  // The model to start from, and whether its head serves too.
  std::optional<ModelFolder> init;
  bool keeps_head = false;
  // Whether it is a Parakeet that stays one, in its own format. As an input, whether it may.
  bool stays_parakeet = true;

  ModelConfig config;
  TrainingSet train;
  std::vector<Utterance> valid;
};

// Reads and checks the corpora, settles the model and the recipe,
// and logs what it chose. `data.init` is an input.
// Throws std::runtime_error for bad input.
void prepare(TrainJob& job, Prepared& data);

}  // namespace tutti::asr::internal
