#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <vector>

// On a shared machine one step's time drifts by tens of percent within a minute, but the ratio of
// two neighbouring steps does not.
namespace tutti::benchmarks {

struct Contender {
  std::string name;
  std::function<void()> step;
};

inline double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(fraction * static_cast<double>(values.size() - 1) + 0.499)];
}

// Runs one round in each iteration: `ours`, `ours` again as a control, and each of `others`, in an
// order that rotates. Reports the median milliseconds, and as `vs_NAME` the median and quartiles of
// NAME's time over ours. Use ->Iterations(40) or more.
inline void run_paired(benchmark::State& state, const std::function<void()>& ours,
                       std::vector<Contender> others) {
  others.insert(others.begin(), {{"ours", ours}, {"control", ours}});
  const auto milliseconds = [](const Contender& contender) {
    // The first step after a switch pays for the previous contender's caches and spinning threads.
    contender.step();
    const auto start = std::chrono::steady_clock::now();
    contender.step();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  };
  std::vector<std::vector<double>> times(others.size());
  for ([[maybe_unused]] auto round : state) {
    for (size_t turn = 0, first = times[0].size(); turn < others.size(); ++turn) {
      const size_t index = (first + turn) % others.size();
      times[index].push_back(milliseconds(others[index]));
    }
  }
  state.counters["ours_ms"] = quantile(times[0], 0.5);
  for (size_t index = 1; index < others.size(); ++index) {
    std::vector<double> ratios;
    for (size_t round = 0; round < times[0].size(); ++round)
      ratios.push_back(times[index][round] / times[0][round]);
    const std::string name = "vs_" + others[index].name;
    state.counters[name] = quantile(ratios, 0.5);
    state.counters[name + "_q1"] = quantile(ratios, 0.25);
    state.counters[name + "_q3"] = quantile(ratios, 0.75);
  }
}

}  // namespace tutti::benchmarks
