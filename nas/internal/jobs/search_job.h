#pragma once

#include <cstdint>
#include <filesystem>

#include "tutti/internal/trainer/run.h"
#include "tutti/nas/genotype.h"
#include "tutti/nas/internal/search/recipes.h"

namespace tutti::nas::internal {

struct SearchJob {
  // As for read_images.
  std::filesystem::path data = {};
  int64_t image_size = 32;
  SearchRecipe recipe = {};
  // Otherwise a resumed search keeps its checkpoint's warm-up.
  bool is_warmup_given = false;
};

struct SearchResult {
  Genotype genotype;
  std::filesystem::path folder;
};

// What //nas:search does. Half of the training images train the weights, and the others judge the
// architecture. Every rank gets the same result.
SearchResult run_search(SearchJob job, const trainer::RunOptions& options);

}  // namespace tutti::nas::internal
