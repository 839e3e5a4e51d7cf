#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::dp::internal {

class BatchNormScope;
class RandomStream;
class Rendezvous;
class WorkerPool;

// Everything that belongs to one replica during one call. A worker makes it before the user's
// function runs, and passes it to Tutti's own code. Collectives and intercepted operators are
// called by the user's model, which cannot pass it on, so they ask for current().
class ReplicaContext {
 public:
  // It is this thread's current one while it lives.
  ReplicaContext(const WorkerPool& pool, Rendezvous& rendezvous, size_t member, size_t replica);
  ReplicaContext(const ReplicaContext&) = delete;
  ~ReplicaContext();

  // Null outside a replica.
  static ReplicaContext* current();

  // Whether this thread is inside a call on that pool.
  static bool is_inside(const WorkerPool& pool);

  // Where the replicas of this call meet, and this one's number there. Idle replicas are no
  // members.
  Rendezvous& rendezvous;
  const size_t member;
  const size_t replica;

  // Null while random operators use the default generators.
  RandomStream* random = nullptr;
  // Null while BatchNorm sees the whole batch by itself.
  BatchNormScope* batch_norm = nullptr;

  // How many collectives it has called.
  int64_t collectives = 0;
  // Their differentiable results. The replica's backward must pass through all of them, even those
  // that its own loss ignores, since the other replicas' losses depend on what it put in.
  std::vector<at::Tensor> collective_results;

 private:
  const WorkerPool& pool_;
  // A replica may call another wrapper, whose first replica then runs on the same thread.
  ReplicaContext* const outer_;
};

}  // namespace tutti::dp::internal
