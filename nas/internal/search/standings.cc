#include "tutti/nas/internal/search/standings.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "tutti/nas/internal/search/fitting.h"

namespace tutti::nas::internal {
namespace {

// The columns. Checkpoints depend on their order. The choices fill the rest of a row.
enum Column : uint8_t { kUsed, kFlops, kLatency, kScore, kEpochs, kLoss, kAccuracy, kChoices };

// How many networks may be timed whole for each place in the final.
constexpr int64_t kTimingsForAPlace = 20;

int64_t rows_for(const Space& space, int64_t most) {
  int64_t count = 1;
  for (const int64_t options : space.options()) count = std::min(count * options, most);
  return count;
}

}  // namespace

int64_t entrants_in(int64_t epoch, int64_t finalists) {
  for (int64_t past = 1; past < epoch && finalists > 2; ++past) finalists = (finalists + 1) / 2;
  return finalists;
}

Standings::Standings(const Space& space, int64_t most, int64_t finalists)
    : space_(space),
      finalists_(finalists),
      table_(at::zeros({rows_for(space, most), kChoices + std::ssize(space.options())},
                       at::kDouble)) {}

double* Standings::row(int64_t number) const {
  TORCH_CHECK_INDEX(number >= 0 && number < table_.size(0), "there is no candidate ", number);
  return table_.data_ptr<double>() + number * table_.size(1);
}

void Standings::enter(std::vector<Candidate> candidates, CostMeter& meter) {
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
  int64_t entered = 0, timed = 0;
  const auto add = [&](const Choices& choices, double score, const Cost& cost) {
    space_.check(choices);
    double* values = row(entered++);
    values[kUsed] = 1;
    values[kFlops] = cost.flops;
    values[kLatency] = cost.latency_ms;
    values[kScore] = score;
    std::ranges::copy(choices, values + kChoices);
  };
  for (const Candidate& each : candidates) {
    if (entered >= finalists_) {
      add(each.choices, each.score, meter.estimate(each.choices));
    } else if (timed++ < kTimingsForAPlace * finalists_) {
      const Cost cost = meter.measure(each.choices);
      if (cost.share_of(meter.budget()) <= 1) add(each.choices, each.score, cost);
    }
  }
  if (entered > 0) return;
  const Choices smaller = shrink_to_fit(meter, candidates.at(0).choices);
  add(smaller, 0, meter.measure(smaller));
}

Candidate Standings::at(int64_t number) const {
  const double* values = row(number);
  const Choices choices(values + kChoices, values + table_.size(1));
  return {.choices = choices,
          .genotype = space_.genotype(choices),
          .multiply_adds = static_cast<int64_t>(values[kFlops]),
          .latency_ms = values[kLatency],
          .score = values[kScore],
          .epochs = static_cast<int64_t>(values[kEpochs]),
          .loss = values[kLoss],
          .accuracy = values[kAccuracy]};
}

std::vector<int64_t> Standings::order() const {
  std::vector<int64_t> numbers(table_.select(1, kUsed).sum().item<int64_t>());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::stable_sort(numbers, {}, [&](int64_t number) {
    return std::pair(-row(number)[kEpochs], row(number)[kLoss]);
  });
  return numbers;
}

std::vector<int64_t> Standings::entrants(int64_t epoch) const {
  std::vector<int64_t> numbers = order();
  numbers.resize(entrants_in(epoch, std::min<int64_t>(finalists_, std::ssize(numbers))));
  std::ranges::sort(numbers);
  return numbers;
}

void Standings::record(int64_t number, int64_t epoch, double loss, double accuracy) {
  double* values = row(number);
  values[kEpochs] = static_cast<double>(epoch);
  values[kLoss] = std::isfinite(loss) ? loss : DBL_MAX;
  values[kAccuracy] = accuracy;
}

std::vector<Candidate> Standings::ranked() const {
  std::vector<Candidate> candidates;
  for (const int64_t number : order()) candidates.push_back(at(number));
  return candidates;
}

}  // namespace tutti::nas::internal
