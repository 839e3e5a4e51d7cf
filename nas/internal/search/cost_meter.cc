#include "tutti/nas/internal/search/cost_meter.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <stdexcept>
#include <utility>

namespace tutti::nas::internal {
namespace {

constexpr double kMostToList = 20'000;

template <class Expense>
Choices least_by(const Space& space, const Expense& expense) {
  const std::vector<int64_t> options = space.options();
  Choices best(options.size());
  auto lowest = expense(best);
  const auto improves = [&](const Choices& choices) {
    const auto own = expense(choices);
    if (own >= lowest) return false;
    best = choices;
    lowest = own;
    return true;
  };
  if (const auto all = all_architectures(space)) {
    for (const Choices& choices : *all) improves(choices);
    return space.canonical(best);
  }
  // One decision at a time. That is exact if each adds a cost of its own, as DARTS's nodes do.
  for (bool improved = true; improved;) {
    improved = false;
    for (size_t i = 0; i < options.size(); ++i) {
      Choices other = best;
      for (other[i] = 0; other[i] < options[i]; ++other[i]) improved = improves(other) || improved;
    }
  }
  return space.canonical(best);
}

}  // namespace

double Cost::share_of(const Budget& budget) const {
  return std::max(budget.max_flops ? flops / *budget.max_flops : 0,
                  budget.max_latency_ms ? latency_ms / *budget.max_latency_ms : 0);
}

std::string Cost::describe() const {
  return (flops < 1e10 ? absl::StrFormat("%.4gM", flops / 1e6) : absl::StrFormat("%.4g", flops)) +
         " multiply-adds" + (latency_ms > 0 ? absl::StrFormat(" and %.3g ms", latency_ms) : "");
}

std::string describe(const Budget& budget) {
  if (!budget.max_flops) return absl::StrFormat("%g ms", budget.max_latency_ms.value_or(HUGE_VAL));
  return Cost{*budget.max_flops, budget.max_latency_ms.value_or(0)}.describe();
}

Span multiply_add_span(const Space& space) {
  const auto count = [&](const Choices& choices) { return multiply_adds(space.layers(choices)); };
  return {count(least_by(space, count)),
          count(least_by(space, [&](const Choices& choices) { return -count(choices); }))};
}

double default_cap(const Space& space) {
  const auto [least, most] = multiply_add_span(space);
  const int64_t third = least + (most - least) / 3;
  int64_t unit = 1;
  while (third / unit >= 100) unit *= 10;
  return static_cast<double>(std::max(third / unit * unit, least));
}

std::optional<std::vector<Choices>> all_architectures(const Space& space) {
  const std::vector<int64_t> options = space.options();
  double count = 1;
  for (const int64_t each : options) count *= static_cast<double>(each);
  if (count > kMostToList) return std::nullopt;
  std::set<Choices> all;
  for (int64_t number = 0; number < static_cast<int64_t>(count); ++number) {
    Choices choices;
    for (int64_t rest = number; const int64_t each : options) {
      choices.push_back(rest % each);
      rest /= each;
    }
    all.insert(space.canonical(choices));
  }
  return std::vector(all.begin(), all.end());
}

CostMeter::CostMeter(const Space& space, const Budget& budget, std::vector<int64_t> image,
                     Stopwatch stopwatch)
    : space_(space), budget_(budget), image_(std::move(image)), stopwatch_(std::move(stopwatch)) {
  const std::vector<int64_t> options = space.options();
  if (options.empty() || std::ranges::min(options) < 1)
    throw std::invalid_argument("a space needs a decision, and each decision an option");
  for (const auto& cap : {budget.max_flops, budget.max_latency_ms}) {
    if (cap && !(*cap > 0)) throw std::invalid_argument("a budget's caps must be positive");
  }
  if (budget.max_flops) {
    const double flops = add_up(least({.max_flops = 1})).flops;
    if (flops > *budget.max_flops) {
      throw std::invalid_argument(absl::StrFormat(
          "no network fits --max_flops=%.10g: the least possible is %.0f multiply-adds",
          *budget.max_flops, flops));
    }
  }
  cheapest_ = budget.is_capped() ? least(budget) : space.canonical(Choices(options.size()));
  if (!budget.max_latency_ms) return;
  const Cost cost = measure(cheapest_);
  overhead_ms_ = cost.latency_ms - add_up(cheapest_).latency_ms;
  if (cost.share_of(budget) <= 1) return;
  throw std::invalid_argument(absl::StrFormat(
      "no network fits --max_latency_ms=%g%s: the least possible is %.3g ms on this device",
      *budget.max_latency_ms, budget.max_flops ? " within --max_flops" : "", cost.latency_ms));
}

Cost CostMeter::add_up(const Choices& choices) {
  Cost cost;
  for (const Layer& layer : space_.layers(choices)) {
    cost.flops += static_cast<double>(layer.multiply_adds);
    if (!budget_.max_latency_ms) continue;
    if (!layer_times_.contains(layer.name))
      layer_times_.emplace(layer.name, stopwatch_(layer.make, layer.input));
    cost.latency_ms += layer_times_.at(layer.name);
  }
  return cost;
}

Cost CostMeter::estimate(const Choices& choices) {
  // The sum and the overhead might round to more than the time that they came from.
  if (choices == cheapest_) return measure(choices);
  Cost cost = add_up(choices);
  cost.latency_ms += overhead_ms_;
  return cost;
}

Cost CostMeter::measure(const Choices& choices) {
  Cost cost = add_up(choices);
  if (!budget_.max_latency_ms) return cost;
  if (!network_times_.contains(choices))
    network_times_.emplace(choices, stopwatch_([&] { return space_.network(choices); }, image_));
  cost.latency_ms = network_times_.at(choices);
  return cost;
}

// The quickest within the cap on multiply-adds if the latency is capped, or else the smallest.
Choices CostMeter::least(const Budget& budget) {
  const auto expense = [&](const Choices& choices) {
    const Cost cost = add_up(choices);
    return std::pair(std::max(cost.flops - budget.max_flops.value_or(cost.flops), 0.0),
                     budget.max_latency_ms ? cost.latency_ms : cost.flops);
  };
  return least_by(space_, expense);
}

}  // namespace tutti::nas::internal
