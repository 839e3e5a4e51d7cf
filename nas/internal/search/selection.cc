#include "tutti/nas/internal/search/selection.h"

#include <algorithm>
#include <cstddef>
#include <random>
#include <set>
#include <utility>

#include "tutti/internal/trainer/random.h"
#include "tutti/nas/internal/search/fitting.h"

namespace tutti::nas::internal {
namespace {

// A small space may have no more to offer.
constexpr int64_t kTriesForAChild = 20;

using Scored = std::pair<double, Choices>;

// Takes each decision from either of two parents of the better half, and then redraws one.
Choices breed(const Space& space, const std::vector<Scored>& best, std::mt19937_64& random) {
  const size_t parents = (best.size() + 1) / 2;
  Choices child = best[random() % parents].second;
  const Choices& other = best[random() % parents].second;
  for (size_t i = 0; i < child.size(); ++i) {
    if (random() % 2 == 0) child[i] = other[i];
  }
  const size_t place = random() % child.size();
  child[place] = static_cast<int64_t>(random() % space.options()[place]);
  return child;
}

}  // namespace

void select_architectures(
    CostMeter& meter, const SearchRecipe& recipe, uint64_t seed,
    const std::function<std::vector<double>(const std::vector<Choices>&)>& fitness) {
  const Space& space = meter.space();
  const bool breeds = recipe.method == Method::kEvolution;
  std::vector<Choices> drawn = draw_fitting(
      meter, breeds ? std::min(recipe.population, recipe.candidates) : recipe.candidates, seed);
  std::mt19937_64 random = trainer::random_stream(seed, trainer::Purpose::kSearch, UINT64_MAX - 1);
  std::vector<Scored> best;
  std::set<Choices> seen;
  while (true) {
    const int64_t wanted = std::min(recipe.population, recipe.candidates - std::ssize(seen));
    std::vector<Choices> fresh;
    const auto offer = [&](const Choices& wish) {
      const auto [place, is_new] = seen.insert(space.canonical(shrink_to_fit(meter, wish)));
      if (is_new) fresh.push_back(*place);
    };
    for (; !drawn.empty() && std::ssize(fresh) < wanted; drawn.pop_back()) offer(drawn.back());
    for (int64_t tries = breeds && !best.empty() ? kTriesForAChild * wanted : 0;
         tries > 0 && std::ssize(fresh) < wanted; --tries)
      offer(space.canonical(breed(space, best, random)));
    if (fresh.empty()) return;
    const std::vector<double> scores = fitness(fresh);
    for (size_t i = 0; i < fresh.size(); ++i) best.emplace_back(scores[i], fresh[i]);
    std::ranges::stable_sort(best, std::greater(), &Scored::first);
    best.resize(std::min<size_t>(best.size(), recipe.population));
  }
}

}  // namespace tutti::nas::internal
