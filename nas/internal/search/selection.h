#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tutti/nas/genotype.h"
#include "tutti/nas/internal/search/recipes.h"

// Chooses a genotype by scoring many. It knows nothing of networks: the caller supplies the scores.
namespace tutti::nas::internal {

struct Scored {
  Genotype genotype;
  double fitness = 0;
};

// Random or evolutionary search. `fitness` scores a generation at once; no genotype is scored
// twice. Returns, for each generation, the best `population` so far, the best first. `repair` turns
// each proposal into one that is allowed.
std::vector<std::vector<Scored>> select_genotype(
    const SearchRecipe& recipe, uint64_t seed,
    const std::function<std::vector<double>(const std::vector<Genotype>&)>& fitness,
    const std::function<Genotype(const Genotype&)>& repair = nullptr);

}  // namespace tutti::nas::internal
