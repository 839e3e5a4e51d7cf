#pragma once

#include <optional>
#include <vector>

#include "tutti/dp/internal/gradients/shard_tree.h"
#include "tutti/dp/internal/lockstep/ranks.h"

namespace tutti::dp::internal {

// One flat sum over the ranks, on its way. Each rank adds up one slice, and the slices then go to
// all ranks or to one. With fixed shards the ranks make the additions themselves, in the tree's
// order. Otherwise the transport's own reduction does all of it. Every rank must make the same
// calls in the same order.
class RankSum {
 public:
  // `terms` are the sums of this rank's largest nodes, or its one sum if the order is free. A rank
  // without shards passes one for its size. Without a `root`, all ranks get the sum.
  RankSum(Ranks& ranks, std::vector<at::Tensor> terms, std::optional<int> root,
          int64_t bucket_bytes);

  // Waits for the terms of this rank's slice, and sends their sum on.
  void gather();
  // After gather(). It means nothing on a rank that does not get it.
  at::Tensor wait();

 private:
  // The elements of each rank's slice.
  std::vector<int64_t> slices() const;
  void scatter();
  void wait_for_transfers();

  Ranks& ranks_;
  std::vector<at::Tensor> terms_;
  std::optional<int> root_;
  // The root's slice is the whole. That saves a hop, but it must then hold all terms at once.
  bool goes_straight_;
  NodeSums received_;
  at::Tensor sum_;
  std::vector<Communicator::Wait> waits_;
};

}  // namespace tutti::dp::internal
