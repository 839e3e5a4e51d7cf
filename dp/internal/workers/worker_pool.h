#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/random.h"
#include "tutti/dp/internal/workers/rendezvous.h"
#include "tutti/internal/base/process.h"
#include "tutti/internal/base/thread_budget.h"

namespace tutti::dp::internal {

// What a pool runs: one function, on some of the replicas at once.
struct Job {
  // The replicas that take part, in order. At least one.
  std::vector<size_t> replicas;
  std::function<void(ReplicaContext&)> body;
  RendezvousOptions collectives{};
  // Ranks get different random streams too.
  int rank = 0;
  int ranks = 1;
  // Null for a seed of the job's own.
  CallSeed* seed = nullptr;
};

// Options::shards, for a pool whose replicas are shards. Each has one thread for its operators and
// a random stream by its number, and those on one device take turns.
struct Turns {
  // The number of the first replica's shard.
  int64_t first_shard;
  // A device runs as many at once as it has entries here, and the CPU also one for each thread.
  std::vector<c10::Device> lanes;
};

// The threads behind dp::Workers and DataParallel: one for each replica but the first, which runs
// on the caller's. For a job, each takes the caller's modes and streams, its own device, its share
// of the cores and a ReplicaContext. Jobs from several threads take turns.
class WorkerPool {
 public:
  // Throws std::invalid_argument if there is no device.
  explicit WorkerPool(const std::vector<c10::Device>& devices,
                      std::optional<Turns> turns = std::nullopt);
  ~WorkerPool();

  const std::vector<c10::Device>& devices() const { return devices_; }
  const std::optional<Turns>& turns() const { return turns_; }
  // The number of a replica's random stream.
  uint64_t stream_of(int rank, size_t replica) const {
    return (turns_ ? turns_->first_shard : static_cast<uint64_t>(rank) << 32) + replica;
  }

  // Returns when all are done. Throws ReplicaError for the lowest replica that failed by itself.
  void run(const Job& job);
  // The same for `body(replica)` on every replica.
  void run_all(const std::function<void(size_t replica)>& body);

 private:
  class Worker;

  const std::vector<c10::Device> devices_;
  const std::optional<Turns> turns_;
  base_internal::OwningProcess process_;
  std::mutex mutex_;
  std::optional<base_internal::ShortSpin> short_spin_;
  std::unique_ptr<std::vector<Worker>> workers_;
};

}  // namespace tutti::dp::internal
