#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/transfer/split.h"

// Decides which rows of a batch each replica runs, and in how many pieces. It looks only at
// numbers, and moves no tensor.
namespace tutti::dp::internal {

// What the caller asks for.
struct Plan {
  Split split{};
  // For dp::verify: everything to this replica, in one piece.
  std::optional<size_t> whole_on{};
};

// The shards, in the order of the batch and so of the replicas. There is at least one: an empty
// batch goes to the master, and so does a call that has nothing to split, and thus no `rows`.
std::vector<Shard> plan_shards(const Plan& plan, std::optional<int64_t> rows,
                               const std::vector<c10::Device>& devices, int64_t micro_batch_rows);

// The replicas that have a shard, in order.
std::vector<size_t> active_replicas(const std::vector<Shard>& shards);

}  // namespace tutti::dp::internal
