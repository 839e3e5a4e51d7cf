#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "tutti/dp/internal/engine/step.h"

// Where a call meets the self-check, which is built on the engine and lies in ../check.
namespace tutti::dp::internal {

// A call whose shards are planned, and whose replicas are up to date.
struct PlannedCall {
  const Ranks& ranks;
  CallKind kind;
  const Split& split;
  const Scatterer& inputs;
  const std::vector<Shard>& shards;
  const ShardFunction& function;
};

// Lives as long as the call.
class Witness {
 public:
  virtual ~Witness() = default;

  // Null unless it wants to see the shards' results.
  virtual MeetingLog* log() = 0;
  // Once the replicas have stopped. It may throw, as the function may.
  virtual void see(const std::vector<Flattened>& results, CallSeed& seed) = 0;
};

class CallCheck {
 public:
  virtual ~CallCheck() = default;

  // Throws if the call would not give the answer of one device.
  virtual std::unique_ptr<Witness> before(const PlannedCall& call) = 0;
  // Stands in for `run()`, which calls `change` for each replica.
  virtual void for_each_replica(const std::function<void(size_t)>& change,
                                const std::function<void()>& run) = 0;
};

}  // namespace tutti::dp::internal
