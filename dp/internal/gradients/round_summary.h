#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/dp/internal/gradients/bucket_round.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/lockstep/peers.h"

namespace tutti::dp::internal {

// Buckets carry zeros for missing gradients, so they do not say which gradients exist. This is what
// the hosts of all ranks know about a round between them, without asking any device.
struct RoundSummary {
  struct Parameter {
    bool has_dense = false;
    // The sparse dimensions of its sparse gradient, or 0 if it has none.
    int64_t sparse_dims = 0;
  };

  std::vector<Parameter> parameters;
  // A nested backward delivered a gradient after its bucket had left.
  bool has_late_gradients = false;
  bool has_outside_gradients = false;
  bool has_counts_on_device = false;
  // The total of the counts that are on hosts.
  double count = 0;
  // The total of the losses' sums, if every rank has its own on the host.
  std::optional<double> sum;
};

// With `peers`, every rank must call it: it takes one exchange on the host.
RoundSummary summarize(const BucketRound& round, const Sums& sums, size_t parameters, Peers* peers);

}  // namespace tutti::dp::internal
