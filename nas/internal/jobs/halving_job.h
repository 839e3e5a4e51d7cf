#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tutti/internal/io/json.h"
#include "tutti/internal/trainer/run.h"
#include "tutti/nas/candidate.h"
#include "tutti/nas/internal/data/image_set.h"
#include "tutti/nas/internal/search/recipes.h"
#include "tutti/nas/space.h"

namespace tutti::nas::internal {

struct NamedSpace {
  const Space* space;
  std::string name;
  // What else shapes it, under the names of the flags. A resumed search must have the same.
  io::Json plan = io::Json::object();
  // Writes the space's own files for the best candidate so far.
  std::function<void(const std::filesystem::path&, const Choices&)> save_pick = nullptr;
};

// Training magnifies rounding until close finalists change places, so this search has shards unless
// the user or a checkpoint says otherwise.
trainer::RunOptions with_default_shards(trainer::RunOptions options);

// --method=halving. It screens the architectures that fit the budget without training, trains the
// best of them in turn with shared weights, and drops the worse half after each epoch. Every rank
// gets the same candidates, the pick first. `set` is shuffled, and `introduction` starts its line
// in the log.
std::vector<Candidate> run_halving(const NamedSpace& space, const ImageSet& set,
                                   const SearchRecipe& recipe, trainer::Run& run,
                                   const char* introduction = "Images: ");

// Whether the run will start from a checkpoint. Every rank must call it.
bool will_resume(const trainer::RunOptions& options);

}  // namespace tutti::nas::internal
