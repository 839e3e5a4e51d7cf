#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/lockstep/shards.h"

// The order of a sum of gradients: the shards in pairs, those sums in pairs, and so on. A *node* is
// a range of shards that this order adds up by itself. Where its sum is made changes no bit.
namespace tutti::dp::internal {

// The sums of nodes that do not overlap. An undefined gradient is left out of a sum.
using NodeSums = std::map<ShardRange, Gradients>;

// The largest nodes that make up `range`, in order.
std::vector<ShardRange> largest_nodes(ShardRange range, int64_t shards);

// The sum of `node`, or an empty list if it has no terms. It is made in their memory, and each pair
// meets on the side that leads to the shard `towards`.
Gradients add_in_tree(const NodeSums& sums, ShardRange node, int64_t towards = 0);

// For a sum whose order is free: it goes round a ring that ends at the shard `towards`, so each
// link carries it once.
Gradients add_in_ring(const NodeSums& sums, int64_t towards);

// Collects the shards' gradients as they come. Two halves of a node that are on one device are
// added at once, so shards that take turns leave only one sum waiting on each level.
class ShardTree {
 public:
  explicit ShardTree(int64_t shards) : shards_(shards) {}

  // Thread-safe.
  void add(int64_t shard, c10::Device device, Gradients gradients);
  // Once no more are being added.
  NodeSums take();

 private:
  int64_t shards_;
  std::mutex mutex_;
  std::map<ShardRange, std::pair<c10::Device, Gradients>> sums_;
};

}  // namespace tutti::dp::internal
