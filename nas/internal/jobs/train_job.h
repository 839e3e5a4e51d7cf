#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <variant>

#include "tutti/internal/trainer/run.h"
#include "tutti/nas/budget.h"
#include "tutti/nas/genotype.h"
#include "tutti/nas/internal/search/recipes.h"
#include "tutti/nas/space.h"

namespace tutti::nas::internal {

struct TrainJob {
  // As for read_images.
  std::filesystem::path data = {};
  int64_t image_size = 32;
  // DARTS's cells, or the layers of the macro space.
  std::variant<Genotype, Choices> genotype = {};
  TrainRecipe recipe = {};
  // A network that exceeds it is refused.
  Budget budget = {};
  // If set, a random genotype of the same space that fits the budget takes that one's place.
  std::optional<uint64_t> random_seed = std::nullopt;
};

// What //nas:train does. Returns the last epoch's accuracy on the test set, in percent.
double run_training(TrainJob job, const trainer::RunOptions& options);

}  // namespace tutti::nas::internal
