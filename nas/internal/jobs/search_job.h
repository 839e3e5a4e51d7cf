#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "tutti/internal/trainer/run.h"
#include "tutti/nas/candidate.h"
#include "tutti/nas/internal/jobs/search_task.h"
#include "tutti/nas/internal/search/recipes.h"

// Whole searches. Every rank makes the same calls, and gets the same results.
namespace tutti::nas::internal {

struct SearchResult {
  // The pick first.
  std::vector<Candidate> ranked;
  std::filesystem::path folder;
  Budget budget;
};

// By the recipe's method, in any space. `introduction` starts the images' line in
// the log. Throws std::invalid_argument for a differentiable method in a space that has no cells.
SearchResult search_space(const NamedSpace& space, ImageSet set, SearchRecipe recipe,
                          trainer::Run& run, const char* introduction = "Images: ");

// For the Run of such a search. Training magnifies rounding until close finalists change places, so
// halving has shards unless the user or a checkpoint says otherwise.
trainer::RunOptions options_for(Method method, trainer::RunOptions options);

// Those of the checkpoint that the run will resume, if it has one that tells.
std::optional<Method> recorded_method(const trainer::RunOptions& options);
std::optional<SpaceName> recorded_space(const trainer::RunOptions& options);

struct SearchJob {
  // As for read_images.
  std::filesystem::path data = {};
  int64_t image_size = 32;
  // Without a cap, the macro space gets default_cap().
  SearchRecipe recipe = {};
  SpaceName space = SpaceName::kMacro;
  // For DARTS's space: the network that must fit the budget.
  Shape network = {};
};

// What //nas:search does.
SearchResult run_search(SearchJob job, const trainer::RunOptions& options);

}  // namespace tutti::nas::internal
