#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "tutti/dp/internal/communicators/peers.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/workers/worker_pool.h"
#include "tutti/dp/options.h"

namespace tutti::dp::internal {

// What a DataParallel keeps from one call to the next: its replicas, their threads, and its
// connections to the other ranks. It knows neither the model's type nor any batch. step.h has the
// calls that use it.
class Engine {
 public:
  // With a process group every rank must construct one, and all start from rank 0's weights.
  Engine(const ModuleFactory& factory, const device::Placement& placement, const Options& options);

  const Options& options() const { return options_; }
  ReplicaSet& replicas() { return replicas_; }
  WorkerPool& workers() { return workers_; }
  // Null in a group of one.
  Peers* peers() { return peers_.get(); }

  // Holds the wrapper for one call. Throws std::logic_error if one of its own replicas is asking.
  [[nodiscard]] std::unique_lock<std::mutex> lock();

  void for_each_replica(const std::function<void(size_t)>& change);

  // Links the replicas' parameters to the master's, for a backward pass that the caller runs.
  void link();
  // Restores those links after other work, if a graph from an earlier call may still need them.
  void relink();

 private:
  Options options_;
  ReplicaSet replicas_;
  WorkerPool workers_;
  std::unique_ptr<Peers> peers_;
  std::mutex mutex_;
  // The thread that is in for_each_replica, if any.
  std::atomic<std::thread::id> editor_;
  bool has_graphs_ = false;
};

}  // namespace tutti::dp::internal
