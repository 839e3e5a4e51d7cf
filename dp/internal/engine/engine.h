#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "tutti/dp/internal/engine/plan.h"
#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/lockstep/ranks.h"
#include "tutti/dp/internal/ranks/drift.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/workers/waiter.h"
#include "tutti/dp/internal/workers/worker_pool.h"
#include "tutti/dp/options.h"

namespace tutti::dp::internal {

class CallCheck;

// What a DataParallel keeps from one call to the next: its replicas, their threads, and its
// connections to the other ranks. It knows neither the model's type nor any batch. step.h has the
// calls that use it.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  // The wrapper's turn, and maybe the group's. Any thread may end the wrapper's.
  struct Held {
    std::unique_lock<std::recursive_mutex> group;
    std::unique_ptr<Engine, void (*)(Engine*)> wrapper;
  };

  // With a process group every rank must make one, and all start from rank 0's weights.
  static std::shared_ptr<Engine> make(const ModuleFactory& factory,
                                      const device::Placement& placement, const Options& options);

  ~Engine();

  // The living wrappers that have any group, and those that have the group of `ranks`.
  static std::vector<std::shared_ptr<Engine>> with_group();
  static std::vector<std::shared_ptr<Engine>> with_group(const Ranks& ranks);
  // The latter's masters' parameters, under names that all its ranks share.
  static std::vector<Term> parameters_with_group(const Ranks& ranks);

  const Options& options() const { return options_; }
  ReplicaSet& replicas() { return replicas_; }
  const ReplicaSet& replicas() const { return replicas_; }
  WorkerPool& workers() { return workers_; }
  Ranks& ranks() { return *ranks_; }
  // For a call that involves no other rank.
  Ranks& this_process() { return this_process_; }
  // This process's replicas among those that share a batch which is passed to `ranks`.
  ReplicaRange range(const Ranks& ranks) const;
  // On any rank.
  bool has_micro_batches() const { return has_micro_batches_; }
  Ownership& ownership() { return ownership_; }
  // Whether a batch that is passed to `ranks` would be divided, if it were large enough.
  bool may_divide(const Ranks& ranks) const;
  // Null if the wrapper does not check itself.
  CallCheck* check() const { return check_.get(); }
  void set_check(std::unique_ptr<CallCheck> check);
  // Only for the self-check's own engine.
  void set_batch_norm(BatchNorm rule) { options_.batch_norm = rule; }
  // Throws std::logic_error if it would train a model of its own under a launcher by mistake.
  void check_trains_alone();
  // Those that involved the other ranks.
  int64_t calls() const { return drift_.calls(); }

  // Throws std::logic_error if one of the wrapper's own replicas is asking.
  void check_caller() const;
  // Holds the wrapper for one call, and the group if `ranks` has others. It also throws inside a
  // dp::checkpoint.
  [[nodiscard]] Held lock(const Ranks& ranks = Ranks::alone());
  // lock() without its checks.
  [[nodiscard]] Held wait_for_turn();

  // Counts a call of several ranks, and now and then compares their parameters and `others`.
  void check_drift(const Ranks& ranks, std::vector<Term> others);
  GradientCheck& gradient_check() { return gradient_check_; }

  // The functions of evaluate() that have turned out to take derivatives.
  std::set<std::pair<const char*, const void*>>& differentiating() { return differentiating_; }

  // Where the gradients of a training call go, as of the last refresh.
  Owners owners_of_gradients();

  // Brings the master's state to the other replicas.
  void refresh(Check check);
  std::shared_ptr<const void> hold_weights(const std::optional<std::vector<at::Tensor>>& tensors);
  void for_each_replica(const std::function<void(size_t)>& change);

 private:
  // `placement` is this rank's.
  Engine(const ModuleFactory& factory, const device::Placement& placement, const Options& options,
         const Shards& shards);

  void publish_parameters();

  Options options_;
  ReplicaSet replicas_;
  WorkerPool workers_;
  // Under Options::shards, one for each thread that has used the wrapper.
  std::set<std::shared_ptr<const void>> thread_limits_;
  std::unique_ptr<Ranks> ranks_;
  Ranks this_process_;
  ReplicaRange range_{.all = 0};
  bool has_micro_batches_ = false;
  Ownership ownership_;
  bool warned_of_owners_ = false;
  bool may_train_alone_ = false;
  std::unique_ptr<CallCheck> check_;
  std::set<std::pair<const char*, const void*>> differentiating_;
  DriftCheck drift_;
  GradientCheck gradient_check_;
  // For other wrappers' calls, which do not hold this one.
  NamedTensors published_;

  // A step may come back to its own wrapper, through the graph of an argument.
  std::atomic<std::thread::id> owner_;
  int depth_ = 0;
  Waiter turns_;
  // The thread that is in for_each_replica, if any.
  std::atomic<std::thread::id> editor_;
};

}  // namespace tutti::dp::internal
