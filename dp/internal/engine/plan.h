#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/transfer/split.h"

// Decides which rows of a batch each replica runs, and in how many pieces. It looks only at
// numbers, and moves no tensor.
namespace tutti::dp::internal {

class Ranks;

// What the caller asks for.
struct Plan {
  // For the first batch. The others are split evenly.
  Split split{};
  // Whether `auto` may leave CPU replicas idle that an even split would use.
  bool is_frugal = false;
  // The rest is for the self-check. Splits for those others.
  std::vector<Split> further_splits{};
  // Everything to this replica, in one piece.
  std::optional<size_t> whole_on{};
  // As if there were no other ranks.
  bool local = false;
  // As if the batch were one of a window.
  bool count_is_late = false;
};

// The replicas that share a batch, and where this process's begin among them.
struct ReplicaRange {
  size_t all;
  size_t first = 0;
};

// How many of so many CPU replicas the batch is worth. The others' cores then serve those replicas'
// operators. It depends on sizes alone, so a run repeats.
size_t worthwhile_replicas(const Scatterer& inputs, const std::vector<at::Tensor>& parameters,
                           size_t replicas);

// This process's shards, in the order of the rows and so of the replicas. There are none if it gets
// no rows of any batch.
std::vector<Shard> plan_shards(const Plan& plan, const Scatterer& inputs, ReplicaRange range,
                               const std::vector<c10::Device>& devices, int64_t micro_batch_rows);

// For fixed shards, where each rank passes its own rows. Throws std::logic_error for a split that
// would depend on the ranks, and lets only the first rank run a call that has nothing to split.
void keep_to_own_shards(std::vector<Shard>& shards, const Plan& plan,
                        const std::vector<int64_t>& rows, size_t replicas, const Ranks& ranks);

// The replicas that have a shard, in order.
std::vector<size_t> active_replicas(const std::vector<Shard>& shards);

}  // namespace tutti::dp::internal
