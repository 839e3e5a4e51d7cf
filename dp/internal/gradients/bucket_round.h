#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/gradients/rank_sum.h"
#include "tutti/dp/internal/replicas/replica_set.h"

namespace tutti::dp::internal {

// Where gradients come from, and where their sums go.
struct Flow {
  const ReplicaSet& replicas;
  // Their shards decide the order of the sum.
  Ranks& ranks;
  // What the gradients are for. An undefined one gets none.
  std::vector<at::Tensor> targets;
  // A sum without an owner goes to its target's device, on every rank.
  Owners owners{};
  // How many times each replica hands in its gradients, and the most on any rank.
  std::vector<size_t> passes{};
  size_t most_passes = 1;
};

// Whether gradients have to leave their device.
inline bool gradients_travel(const ReplicaSet& replicas, const Ranks& ranks) {
  return !ranks.is_alone() || replicas.device_group().devices().size() > 1;
}

// Sums one round of dense gradients, a bucket at a time: on each device, then among the devices,
// and then among the ranks. A bucket leaves on the side streams as soon as every replica has handed
// it in, while backward goes on. The order of the additions is fixed, whoever comes first.
//
// If there are owners, each receives only its own part of a bucket, and a bucket's memory is freed
// when the next one leaves.
class BucketRound {
 public:
  // Unless the round `overlaps`, nothing leaves before flush(). `flow` must outlive it.
  BucketRound(const Flow& flow, bool overlaps);
  ~BucketRound();

  const std::vector<Bucket>& buckets() const { return buckets_; }

  // Takes the bucket's dense gradients out of `gradients`. Thread-safe.
  void deposit(size_t replica, size_t pass, size_t bucket, Gradients& gradients);
  // Whether the replica should wait, because its buckets would pile up while others can still catch
  // up with it. Thread-safe.
  bool is_ahead(size_t replica) const;

  // Sends the remaining buckets as they are. Every rank must, even after a failure.
  void flush();

  // Whether any replica deposited a gradient for the target.
  bool is_used(size_t target) const { return used_[target]; }

  // Waits, and returns the sums. Those that other ranks own are placeholders, and those that nobody
  // deposited are zeros or undefined.
  Gradients finish();

 private:
  // The members of a bucket that end up in one place, and their flat tensors on the way there.
  struct Part {
    Bucket bucket;
    // Unset if all ranks get the sum.
    std::optional<int> rank;
    NodeSums flats{};
    at::Tensor sum{};
    std::optional<RankSum> over_ranks{};
  };
  // One bucket of one pass.
  struct Transfer {
    explicit Transfer(int64_t shards) : tree(shards) {}

    ShardTree tree;
    size_t missing = 0;
    // The replicas that had gradients for it.
    std::vector<size_t> givers;
    bool has_left = false;
  };
  struct Member {
    // Deposits that it has yet to make, and those with gradients that have yet to leave.
    std::atomic<size_t> to_come = 0;
    std::atomic<size_t> waiting = 0;
  };

  std::optional<Owner> owner_of(size_t target) const;
  c10::Device home_of(size_t target) const;
  std::vector<Part> divide(const Bucket& bucket) const;
  void launch_complete(size_t index);
  void launch(size_t index);
  void pack_parts(std::vector<Part>& parts, const Bucket& bucket, NodeSums sums) const;
  void send(Part& part, size_t bucket);
  void collect();
  void keep(const Part& part);

  const Flow& flow_;
  Ranks& ranks_;
  const bool overlaps_;
  const bool travels_;
  // The replicas are the shards `own_` of these. Without fixed shards, each rank has a tree of its
  // own.
  int64_t shards_;
  ShardRange own_;
  std::vector<Bucket> buckets_;
  std::vector<Member> members_;

  std::mutex mutex_;
  // By pass, and then by bucket.
  std::deque<Transfer> transfers_;
  std::vector<Part> under_way_;
  std::vector<bool> used_;
  Gradients sums_;
};

}  // namespace tutti::dp::internal
