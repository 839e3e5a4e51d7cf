#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "tutti/internal/trainer/run.h"
#include "tutti/nas/candidate.h"
#include "tutti/nas/internal/search/recipes.h"

namespace tutti::nas::internal {

struct SearchJob {
  // As for read_images.
  std::filesystem::path data = {};
  int64_t image_size = 32;
  SearchRecipe recipe = {};
  // Otherwise a resumed search keeps its checkpoint's warm-up.
  bool is_warmup_given = false;
  // The macro space has only Method::kHalving.
  SpaceName space = SpaceName::kDarts;
  // For DARTS's space: the network that must fit the budget.
  Shape network = {};
};

struct SearchResult {
  // The pick first. Methods other than halving give only the pick's genotype and cost.
  std::vector<Candidate> ranked;
  std::filesystem::path folder;
};

// What //nas:search does. Every rank gets the same result.
SearchResult run_search(SearchJob job, const trainer::RunOptions& options);

}  // namespace tutti::nas::internal
