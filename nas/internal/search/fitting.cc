#include "tutti/nas/internal/search/fitting.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>
#include <set>
#include <utility>

#include "tutti/internal/trainer/random.h"

namespace tutti::nas::internal {
namespace {

// Each sweep of the walk redraws every decision.
constexpr int64_t kFirstSweeps = 50;
constexpr int64_t kMostSweepsForOne = 10;

}  // namespace

// Remainders stand in for std's distributions, whose numbers differ between standard libraries.
std::vector<Choices> draw_fitting(CostMeter& meter, int64_t most, uint64_t seed) {
  const Space& space = meter.space();
  std::mt19937_64 random = trainer::random_stream(seed, trainer::Purpose::kSearch, UINT64_MAX);
  const auto fits = [&](const Choices& choices) {
    return meter.estimate(choices).share_of(meter.budget()) <= 1;
  };
  std::vector<Choices> drawn;
  if (auto all = all_architectures(space)) {
    for (size_t left = all->size(); left > 0 && std::ssize(drawn) < most; --left) {
      std::swap((*all)[random() % left], (*all)[left - 1]);
      if (fits((*all)[left - 1])) drawn.push_back((*all)[left - 1]);
    }
    return drawn;
  }
  // Under a tight cap almost no independent draw would fit, so this walks among those that do.
  const std::vector<int64_t> options = space.options();
  std::set<Choices> seen;
  Choices here = meter.cheapest();
  for (int64_t sweep = -kFirstSweeps; sweep < kMostSweepsForOne * most; ++sweep) {
    for (size_t i = 0; i < options.size(); ++i) {
      const int64_t before = std::exchange(here[i], static_cast<int64_t>(random() % options[i]));
      if (!fits(here)) here[i] = before;
    }
    if (sweep < 0) continue;
    if (const auto [place, fresh] = seen.insert(space.canonical(here)); fresh)
      drawn.push_back(*place);
    if (std::ssize(drawn) == most) break;
  }
  return drawn;
}

Choices shrink_to_fit(CostMeter& meter, Choices wanted,
                      const std::function<double(const Choices&)>& merit) {
  const std::vector<int64_t> options = meter.space().options();
  const auto share_of = [&](const Choices& choices) {
    return meter.estimate(choices).share_of(meter.budget());
  };
  while (share_of(wanted) > 1 || meter.measure(wanted).share_of(meter.budget()) > 1) {
    const double share = share_of(wanted), own_merit = merit ? merit(wanted) : 0;
    // Saving more than the excess is worth nothing. If only the whole network's time is too long,
    // that says how much to save.
    const double excess = (share > 1 ? share : meter.measure(wanted).share_of(meter.budget())) - 1;
    Choices best = meter.cheapest();
    // The merit lost for each share saved, and then the share saved.
    std::pair least(HUGE_VAL, 0.0);
    for (size_t i = 0; i < options.size(); ++i) {
      Choices other = wanted;
      for (other[i] = 0; other[i] < options[i]; ++other[i]) {
        const double saved = share - share_of(other);
        if (saved <= 0) continue;
        const std::pair price((merit ? own_merit - merit(other) : 1) / std::min(saved, excess),
                              saved);
        if (price >= least) continue;
        least = price;
        best = other;
      }
    }
    wanted = best;
  }
  return wanted;
}

}  // namespace tutti::nas::internal
