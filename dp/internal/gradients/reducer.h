#pragma once

#include <memory>
#include <vector>

#include "tutti/dp/internal/communicators/peers.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/workers/worker_pool.h"

namespace tutti::dp::internal {

// Turns the sums of all replicas and ranks into the mean gradient. One is made for each training
// step. How gradients travel, and in what order they are added, is up to the strategy behind this
// interface, and make_reducer is the only place that chooses one.
class Reducer {
 public:
  virtual ~Reducer() = default;

  // These two let a strategy start during backward. A replica calls them on its own thread, in its
  // last pass: first with the parameters that the pass will reach, then as each gradient comes. A
  // nested backward may bring more.
  virtual void expect(size_t /*replica*/, const std::vector<size_t>& /*parameters*/) {}
  virtual void arrived(size_t /*replica*/, size_t /*parameter*/) {}

  // Backward has succeeded on every rank. Whatever is still held may leave now, so that it travels
  // while the ranks share their buffers.
  virtual void flush() {}

  // The step ends with one of these two, the same on every rank.

  // Returns the mean gradients, on the master's device. The loss of the sums is then that of all
  // ranks, and their outside gradients are divided by the count too.
  Gradients reduce();
  // After a failure. Does whatever keeps the ranks in step for the next call, and never throws.
  virtual void abandon() {}

 protected:
  Reducer(const ReplicaSet& replicas, Sums& sums) : replicas_(replicas), sums_(sums) {}

  // reduce(), without autograd or autocast, and with a defined loss.
  virtual Gradients mean_gradients() = 0;

  const ReplicaSet& replicas_;
  Sums& sums_;
};

// What the strategies work with.
struct ReducerSetup {
  const ReplicaSet& replicas;
  WorkerPool& workers;
  // Null in a group of one.
  Peers* peers;
  // How many replicas will call expect(). Zero if the sums are complete already.
  size_t overlapping_replicas;
};

// `sums` must outlive the reducer.
std::unique_ptr<Reducer> make_reducer(const ReducerSetup& setup, Sums& sums);

}  // namespace tutti::dp::internal
