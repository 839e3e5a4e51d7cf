#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "tutti/dp/internal/gradients/reducer.h"

namespace tutti::dp::internal {

// Sums one round of dense gradients across devices and ranks, a bucket at a time. A bucket leaves
// on the side streams as soon as every member has handed it in, while backward goes on. The order
// of the additions is fixed, whoever comes first.
//
// If there are owners, each receives only its own part of a bucket, and a bucket's memory is freed
// when the next one leaves.
class BucketRound {
 public:
  // A replica deposits every bucket once for each of its passes.
  // Unless the round `overlaps`, nothing leaves before flush().
  BucketRound(const ReducerSetup& setup, bool overlaps);
  ~BucketRound();

  const std::vector<Bucket>& buckets() const { return buckets_; }

  // Takes the bucket's dense gradients out of `gradients`. Thread-safe.
  void deposit(size_t replica, size_t pass, size_t bucket, Gradients& gradients);
  // Whether the replica should wait, because its buckets would pile up while others can still catch
  // up with it. Thread-safe.
  bool is_ahead(size_t replica) const;

  // Sends the remaining buckets as they are. Every rank must, even after a failure.
  void flush();

  // Whether any member deposited a gradient for the parameter.
  bool is_used(size_t parameter) const { return used_[parameter]; }

  // Waits, and returns the sums: with their owners, or else on the master's device. Those of other
  // ranks are placeholders, and those that nobody deposited are zeros or undefined.
  Gradients finish();

 private:
  // The members of a bucket that end up in one place.
  struct Part {
    Bucket bucket;
    // Unset if all ranks get the sum.
    std::optional<int> rank;
    // Where this process adds it up, in the group of devices.
    size_t device;
  };
  // One bucket of one pass.
  struct Transfer {
    // By part, and then by replica. Once it has left, by device.
    std::vector<std::vector<at::Tensor>> flats;
    size_t missing = 0;
    bool has_left = false;
    std::vector<Communicator::Wait> waits{};
  };
  struct Member {
    // Deposits that it has yet to make, and those with gradients that have yet to leave.
    std::atomic<size_t> to_come = 0;
    std::atomic<size_t> waiting = 0;
  };

  std::vector<Part> divide(const Bucket& bucket) const;
  c10::Device home_of(size_t parameter) const;
  void launch_complete(size_t index);
  void launch(size_t index);
  std::vector<at::Tensor> add_by_device(std::vector<at::Tensor> deposits, const Part& part) const;
  void collect();
  void keep(const Part& part, const at::Tensor& flat);

  const ReplicaSet& replicas_;
  Peers* const peers_;
  const Owners owners_;
  const bool overlaps_;
  std::vector<Bucket> buckets_;
  // By bucket.
  std::vector<std::vector<Part>> parts_;
  std::vector<Member> members_;

  std::mutex mutex_;
  // By pass, and then by bucket.
  std::vector<Transfer> transfers_;
  std::vector<size_t> under_way_;
  std::vector<bool> used_;
  Gradients sums_;
};

}  // namespace tutti::dp::internal
