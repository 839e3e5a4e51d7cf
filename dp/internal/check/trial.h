#pragma once

#include <functional>
#include <optional>

#include "tutti/dp/internal/check/bench.h"
#include "tutti/dp/internal/check/judge.h"
#include "tutti/dp/internal/check/operators.h"

// Computes some rows of a batch whole and divided, for the self-check and for dp::verify.
namespace tutti::dp::internal {

// A function with its arguments, on a wrapper that the caller holds.
struct Subject {
  Engine& wrapper;
  const Scatterer& inputs;
  const ShardFunction& function;
  // Whether it is for backward().
  bool has_loss = false;
  // As in a window.
  bool count_is_late = false;
  // Whether results without a marker may be ragged, as those of several ranks may.
  bool pads_all = false;
};

// The rows that a trial takes from one batch.
struct Sample {
  int64_t begin = 0;
  int64_t rows = 0;
  // Those of the first of two shards. Real replicas divide them as in a call.
  int64_t first = 0;
};

// The rows of a trial, and how they are computed.
struct Trial {
  // Those of the leading batch.
  Sample& lead() { return samples[leader]; }
  const Sample& lead() const { return samples[leader]; }

  // By batch.
  std::vector<Sample> samples;
  // The largest batch, whose cut the check varies.
  size_t leader = 0;
  // Otherwise the function keeps no activations.
  bool has_gradients = false;
  // With a width, autocast is off.
  Bench::Terms terms{};
  // Chooses the random values.
  int number = 0;
  // Only dropout is replaced.
  bool draws_freely = false;
  // Set to try another axis than the caller's for the rows.
  std::optional<int64_t> axis{};
  // Results that are known to have no rows, even if a shard is as long as they are.
  std::vector<std::string> without_rows{};
};

// The place of the largest batch.
size_t leader_of(const Scatterer& inputs);

// The trial's rows of the arguments, apart from the caller's graph.
Scatterer excerpt_for(const Scatterer& inputs, const Trial& trial);

// Hears of the operators of the function, on each shard's thread.
using Tracer = std::function<void(const Operator&, const Inventory& model)>;

// Runs the function once and undoes it: divided, or else whole on one replica. It does not throw.
Outcome observe(const Subject& subject, const Trial& trial, std::optional<size_t> whole_on,
                int probe = 0, const Tracer& tracer = {});

// Whole against divided.
Verdict compare(const Subject& subject, const Trial& trial, int probes);

// Whether the wrapper's products are rounded to 16 bits now.
bool is_coarse(const Engine& wrapper);

// compare(), in the types that tell most. `trial` is left as it was run last.
Verdict settle(const Subject& subject, Trial& trial);

}  // namespace tutti::dp::internal
