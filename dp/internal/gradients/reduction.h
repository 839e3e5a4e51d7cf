#pragma once

#include <optional>
#include <vector>

#include "tutti/dp/internal/gradients/bucket_round.h"
#include "tutti/dp/internal/workers/worker_pool.h"

namespace tutti::dp::internal {

// Adds up the gradients of all replicas and ranks. Every sum of gradients goes through one of
// these. Dense ones travel in buckets, which may leave while backward goes on. Sparse ones, and any
// that come after their bucket has left, follow afterwards.
class Reduction {
 public:
  // `gradients` has a list for each replica, which may be empty. If the flow has no passes, they
  // are complete already. Otherwise the replicas report them as they come.
  Reduction(Flow flow, WorkerPool& workers, std::vector<Gradients>& gradients);

  // Whether a replica must report this pass. The others only add to its list.
  bool wants_pass(bool is_last) const { return round_ && (is_last || is_piecemeal(flow_)); }
  // Whether every micro-batch is sent at once, so that no replica keeps a whole gradient.
  static bool is_piecemeal(const Flow& flow) {
    return !flow.owners.empty() && !flow.ranks.shards().are_fixed();
  }

  // A replica calls these on its own thread: first with the targets that the pass will reach, then
  // as each gradient comes, and at its end. A nested backward may bring more gradients.
  void expect(const ReplicaContext& context, const std::vector<size_t>& targets);
  void arrived(size_t replica, size_t target);
  void end_pass(size_t replica);

  // The replicas have stopped. Whatever is still held leaves now, so that it travels while the
  // ranks end the call.
  void flush();

  // It ends with one of these two, the same on every rank. The sums have a type_of_sum.
  Gradients finish();
  // After a failure. Keeps the ranks in step for the next call, and never throws.
  void abandon();

 private:
  // What one replica's buckets still wait for.
  struct Countdown {
    // By target; unset unless its gradient is still to come.
    std::vector<std::optional<size_t>> bucket_of;
    // By bucket.
    std::vector<size_t> missing;
    size_t pass = 0;
    Rendezvous* rendezvous = nullptr;
  };
  struct Census;

  void hand_in(size_t replica, size_t bucket);
  void start_round();
  Census take_census() const;
  bool add_round(Gradients& totals);
  at::Tensor sum_loose(size_t target, int64_t sparse_dims);

  Flow flow_;
  WorkerPool& workers_;
  std::vector<Gradients>& gradients_;
  std::optional<BucketRound> round_;
  // By replica.
  std::vector<Countdown> countdowns_;
};

}  // namespace tutti::dp::internal
