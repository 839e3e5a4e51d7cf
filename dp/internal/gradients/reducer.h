#pragma once

#include <memory>
#include <vector>

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/lockstep/peers.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/workers/worker_pool.h"

namespace tutti::dp::internal {

// Turns the sums of all replicas and ranks into the mean gradient. One is made for each training
// step. How gradients travel, and in what order they are added, is up to the strategy behind this
// interface, and make_reducer is the only place that chooses one.
class Reducer {
 public:
  virtual ~Reducer() = default;

  // These let a strategy start during backward. A replica calls them on its own thread, in each
  // pass that it reports: first with the parameters that the pass will reach, then as each gradient
  // comes, and at its end. A nested backward may bring more gradients.
  virtual void expect(const ReplicaContext& /*context*/,
                      const std::vector<size_t>& /*parameters*/) {}
  virtual void arrived(size_t /*replica*/, size_t /*parameter*/) {}
  virtual void end_pass(size_t /*replica*/) {}
  // Otherwise a replica reports only its last.
  virtual bool wants_every_pass() const { return false; }

  // The replicas have stopped. Whatever is still held leaves now, so that it travels while the
  // ranks end the call.
  virtual void flush() {}

  // The step ends with one of these three, the same on every rank.

  // Returns the mean gradients, on the master's device or with their owners. The loss of the sums
  // is then that of all ranks, and their outside gradients are divided by the count too.
  Gradients reduce();
  // For a window that cannot keep each replica's gradients: adds the sums of all replicas and ranks
  // to `totals`, undivided.
  virtual void add_sums_to(Gradients& /*totals*/) {}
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
  Owners owners{};
  // How many passes each replica will report, or empty if the sums are complete already.
  std::vector<size_t> passes{};
  // The most on any rank. Zero if no replica has gradients left to send.
  size_t most_passes = 1;
  // Options::shards.
  int64_t shards = 0;
};

// Whether gradients have to leave their device.
inline bool gradients_travel(const ReplicaSet& replicas, const Peers* peers) {
  return peers != nullptr || replicas.device_group().devices().size() > 1;
}

// `sums` must outlive the reducer.
std::unique_ptr<Reducer> make_reducer(const ReducerSetup& setup, Sums& sums);

}  // namespace tutti::dp::internal
