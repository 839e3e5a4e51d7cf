#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/gradients/reduction.h"

namespace tutti::dp::internal {

// One piece of work for the shards of all ranks: a call, or a backward pass through one. What
// throws on one rank throws on all. The caller holds the wrapper.
class Run {
 public:
  Run(Engine& engine, Ranks& ranks) : engine_(engine), ranks_(ranks) {}

  // Returns each rank's rows, once all have got this far in the same work. An idle rank passes no
  // shards.
  std::vector<int64_t> begin(const std::string& what, const std::vector<Shard>& shards,
                             const std::exception_ptr& failure);

  // How the shards' replicas meet each other and `ranks`.
  static RendezvousOptions meetings(const std::vector<Shard>& shards, Ranks& ranks);
  // Runs `work` for every shard on its replica's thread.
  void on_shards(const std::vector<Shard>& shards, const RendezvousOptions& meetings,
                 const std::function<void(ReplicaContext&)>& work);

  CallSeed& seed() { return seed_; }

  // What the ranks tell each other at the end.
  struct News {
    bool had_guests = false;
    bool has_outside_gradients = false;
  };
  // Returns what holds for any rank. The reduction, if there is one, is then under way, or has been
  // abandoned.
  News end(const std::exception_ptr& failure, News own, Reduction* reduction);

 private:
  Engine& engine_;
  Ranks& ranks_;
  CallSeed seed_;
};

// For gradients of `parameters` that the shards report as they come. Every rank must call it.
Flow flow_of(Engine& engine, Ranks& ranks, const std::vector<Shard>& shards,
             std::vector<at::Tensor> parameters, Owners owners = {});

// The master's parameters, with those that are frozen undefined.
std::vector<at::Tensor> trainable_parameters(const ReplicaSet& replicas);

// Whether no other shard of its replica follows.
inline bool is_last_of_replica(const std::vector<Shard>& shards, size_t shard) {
  return shard + 1 == shards.size() || shards[shard + 1].replica != shards[shard].replica;
}

}  // namespace tutti::dp::internal
