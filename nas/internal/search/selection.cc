#include "tutti/nas/internal/search/selection.h"

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>

#include "tutti/internal/trainer/random.h"
#include "tutti/nas/internal/model/sampling.h"

namespace tutti::nas::internal {

std::vector<std::vector<Scored>> select_genotype(
    const SearchRecipe& recipe, uint64_t seed,
    const std::function<std::vector<double>(const std::vector<Genotype>&)>& fitness,
    const std::function<Genotype(const Genotype&)>& repair) {
  std::mt19937_64 random = trainer::random_stream(seed, trainer::Purpose::kSearch, UINT64_MAX);
  std::vector<Scored> best;
  const auto propose = [&] {
    if (recipe.method == Method::kRandom || best.empty())
      return random_genotype(recipe.space, random());
    // The better half breeds.
    const size_t parents = (best.size() + 1) / 2;
    const Genotype& first = best[random() % parents].genotype;
    const Genotype& second = best[random() % parents].genotype;
    return breed(recipe.space, first, second, random);
  };
  std::set<std::string> seen;
  std::vector<std::vector<Scored>> generations;
  while (std::ssize(seen) < recipe.candidates) {
    const int64_t wanted = std::min(recipe.population, recipe.candidates - std::ssize(seen));
    std::vector<Genotype> fresh;
    // A small space may have no more. Repairs are slow.
    const int64_t most_tries = (repair ? 3 : 100) * wanted;
    for (int64_t tries = 0; std::ssize(fresh) < wanted && tries < most_tries; ++tries) {
      Genotype genotype = repair ? repair(propose()) : propose();
      if (seen.insert(to_darts_text(genotype)).second) fresh.push_back(std::move(genotype));
    }
    if (fresh.empty()) break;
    const std::vector<double> scores = fitness(fresh);
    for (size_t i = 0; i < fresh.size(); ++i) best.push_back({fresh[i], scores[i]});
    std::ranges::stable_sort(best, std::greater(), &Scored::fitness);
    best.resize(std::min<size_t>(best.size(), recipe.population));
    generations.push_back(best);
  }
  return generations;
}

}  // namespace tutti::nas::internal
