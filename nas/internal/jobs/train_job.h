#pragma once

#include <cstdint>
#include <filesystem>

#include "tutti/internal/trainer/run.h"
#include "tutti/nas/genotype.h"
#include "tutti/nas/internal/search/recipes.h"

namespace tutti::nas::internal {

struct TrainJob {
  // As for read_images.
  std::filesystem::path data = {};
  int64_t image_size = 32;
  Genotype genotype = {};
  TrainRecipe recipe = {};
};

// What //nas:train does. Returns the last epoch's accuracy on the test set, in percent.
double run_training(TrainJob job, const trainer::RunOptions& options);

}  // namespace tutti::nas::internal
