#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tutti/dp/apply/workers.h"
#include "tutti/dp/collective/internal/rendezvous.h"
#include "tutti/dp/options.h"
#include "tutti/dp/transfer/internal/gatherer.h"
#include "tutti/dp/transfer/internal/replica_set.h"
#include "tutti/dp/transfer/internal/scatterer.h"
#include "tutti/dp/transfer/split.h"

namespace tutti::dp::internal {

// One result for each shard, of a type that only the calling template knows.
struct Results {
  std::vector<std::shared_ptr<const void>> values;
  std::vector<Origin> origins;
  GatherOptions options;

  template <class Result>
  Unmarked<Result> gather() const {
    return gather_results(
        [&](size_t i) -> const Result& { return *static_cast<const Result*>(values[i].get()); },
        origins, options);
  }
};

using ShardFunction = std::function<std::shared_ptr<const void>(ShardReader&)>;

// How a call's rows are dealt.
struct Plan {
  Split split{};
  // For dp::verify: everything to this replica, in one piece.
  std::optional<size_t> whole_on{};
};

// DataParallel without its types.
class Engine {
 public:
  Engine(const ModuleFactory& factory, const device::Placement& placement, const Options& options);
  ~Engine();

  const Options& options() const { return options_; }
  ReplicaSet& replicas() { return replicas_; }
  Workers& workers() { return workers_; }
  // Null in a group of one.
  Peers* peers() { return peers_.get(); }

  Results apply(const Plan& plan, Scatterer& inputs, const ShardFunction& function);
  void for_each_replica(const std::function<void(size_t)>& change);

  // The rest is the steps of a call, which Accumulation shares.

  // Holds the wrapper for one call. Throws if a replica of this wrapper is asking.
  [[nodiscard]] std::unique_lock<std::mutex> lock();

  // Cuts the inputs. An empty batch has one shard, on the master.
  void deal(const Plan& plan, Scatterer& inputs);

  // Runs `shard(index)` for every shard on its replica, under the rules for BatchNorm and buffers.
  void run(const Scatterer& inputs, RendezvousOptions collectives,
           const std::function<void(size_t)>& shard);

  Results empty_results(const Scatterer& inputs) const;

  // Restores the links that graphs from earlier calls of apply() may still need.
  void relink();

 private:
  Options options_;
  ReplicaSet replicas_;
  Workers workers_;
  std::unique_ptr<Peers> peers_;
  std::mutex mutex_;
  bool has_graphs_ = false;
};

}  // namespace tutti::dp::internal
