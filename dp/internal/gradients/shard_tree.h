#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "tutti/dp/internal/gradients/sums.h"

namespace tutti::dp::internal {

struct ShardRange {
  int64_t begin;
  int64_t end;
  auto operator<=>(const ShardRange&) const = default;
};

// Consecutive shards, as evenly as possible. The last ranks may get none.
ShardRange shards_of_rank(int64_t shards, int rank, int ranks);

// The sums that a ShardTree is left with once it has been given the shards of `range`, in order.
std::vector<ShardRange> largest_nodes(ShardRange range, int64_t shards);

// Adds the shards' gradients in pairs, those sums in pairs, and so on, whatever the order in which
// they come. A sum is made as soon as both of its halves are there, so shards that come in order
// leave only one sum waiting on each level.
class ShardTree {
 public:
  ShardTree(int64_t shards, int64_t bucket_bytes) : shards_(shards), bucket_bytes_(bucket_bytes) {}

  // `node` is one shard, or a range that another tree has summed. An empty list, or an undefined
  // gradient, is left out of the sum. Thread-safe.
  void add(ShardRange node, Gradients gradients);

  // The largest sums that could be made. Each is on the device of its first shard.
  std::map<ShardRange, Gradients>& sums() { return sums_; }

 private:
  void merge(Gradients& left, Gradients right) const;

  int64_t shards_;
  int64_t bucket_bytes_;
  std::mutex mutex_;
  std::map<ShardRange, Gradients> sums_;
};

}  // namespace tutti::dp::internal
