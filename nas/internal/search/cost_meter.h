#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tutti/nas/budget.h"
#include "tutti/nas/internal/search/timing.h"
#include "tutti/nas/space.h"

namespace tutti::nas::internal {

struct Cost {
  double flops = 0;
  // Zero unless the latency is capped.
  double latency_ms = 0;

  // The greatest share that it takes of any cap, or zero without one. Up to 1 it fits.
  double share_of(const Budget& budget) const;
  // As in "38.4M multiply-adds and 1.25 ms".
  std::string describe() const;
};

// The caps, in the words of Cost::describe().
std::string describe(const Budget& budget);

// The multiply-adds of a space's cheapest network and of its costliest.
struct Span {
  // From 0 for the one to 1 for the other.
  double share(int64_t multiply_adds) const {
    return most > least ? static_cast<double>(multiply_adds - least) / (most - least) : 0;
  }

  int64_t least = 0;
  int64_t most = 0;
};
Span multiply_add_span(const Space& space);

// A third of the way along that span, rounded down to two digits. Some network fits it.
double default_cap(const Space& space);

// Every architecture in its canonical form, or nothing if there are too many to list.
std::optional<std::vector<Choices>> all_architectures(const Space& space);

// What a space's architectures cost. It times a layer or a network when first asked, and remembers
// the answer. Every rank must make the same calls.
class CostMeter {
 public:
  // `image` is [C, H, W]. Throws std::invalid_argument, with the least possible cost, if nothing
  // fits.
  CostMeter(const Space& space, const Budget& budget, std::vector<int64_t> image,
            Stopwatch stopwatch);

  const Space& space() const { return space_; }
  const Budget& budget() const { return budget_; }
  // It fits, by both of the next two. Without a cap it is any architecture.
  const Choices& cheapest() const { return cheapest_; }

  // From the table of layers.
  Cost estimate(const Choices& choices);
  // With the network timed whole.
  Cost measure(const Choices& choices);

  // Milliseconds by layer.
  const std::map<std::string, double>& table() const { return layer_times_; }

 private:
  // With the sum of the layers' times.
  Cost add_up(const Choices& choices);
  Choices least(const Budget& budget);

  const Space& space_;
  Budget budget_;
  std::vector<int64_t> image_;
  Stopwatch stopwatch_;
  std::map<std::string, double> layer_times_;
  std::map<Choices, double> network_times_;
  Choices cheapest_;
  // What the cheapest network takes beyond the sum of its layers.
  double overhead_ms_ = 0;
};

}  // namespace tutti::nas::internal
