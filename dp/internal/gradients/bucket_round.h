#pragma once

#include <mutex>
#include <vector>

#include "tutti/dp/internal/communicators/peers.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/replicas/replica_set.h"

namespace tutti::dp::internal {

// Sums one round of dense gradients across devices and ranks, a bucket at a time. A bucket leaves
// on the side streams as soon as every member has handed it in, while backward goes on. Buckets
// leave in order and are summed in the order of the replicas, whoever comes first.
class BucketRound {
 public:
  // `members` replicas will each deposit every bucket. `peers` may be null.
  BucketRound(const ReplicaSet& replicas, Peers* peers, size_t members);
  ~BucketRound();

  const std::vector<Bucket>& buckets() const { return buckets_; }

  // Takes the bucket's dense gradients out of `gradients`. Thread-safe.
  void deposit(size_t replica, size_t bucket, Gradients& gradients);

  // Sends the remaining buckets as they are. Every rank must, even after a failure.
  void flush();

  // Whether any member deposited a gradient for the parameter.
  bool is_used(size_t parameter) const { return used_[parameter]; }

  // Waits, and returns each bucket's sum on the master's device.
  std::vector<at::Tensor> finish();

 private:
  struct Transfer {
    // One for each replica, then one for each device.
    std::vector<at::Tensor> deposits;
    std::vector<at::Tensor> flats{};
    size_t arrived = 0;
    std::vector<Communicator::Wait> waits{};
  };

  void launch_next();

  const ReplicaSet& replicas_;
  Peers* peers_;
  size_t members_;
  std::vector<Bucket> buckets_;
  std::mutex mutex_;
  std::vector<Transfer> transfers_;
  std::vector<bool> used_;
  size_t launched_ = 0;
};

}  // namespace tutti::dp::internal
