#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::dp::internal {

class BatchNormScope;
class Guests;
class RandomStream;
class Rendezvous;
class WorkerPool;
class WriteWatcher;

// The autograd nodes that one thread made between two moments.
struct NodeRange {
  uint64_t thread = 0;
  uint64_t begin = 0;
  uint64_t end = 0;

  // An empty range that starts now, on this thread.
  static NodeRange from_now();
  void extend_to_now();
  template <class Node>
  bool holds(const Node& node) const {
    return node.thread_id() == thread && node.sequence_nr() >= begin && node.sequence_nr() < end;
  }
};

// Everything that belongs to one replica during one call. A worker makes it before the user's
// function runs, and passes it to Tutti's own code. Collectives and intercepted operators are
// called by the user's model, which cannot pass it on, so they ask for current().
class ReplicaContext {
 public:
  // It is this thread's current one while it lives. `pool` is null while a checkpoint is
  // recomputed.
  ReplicaContext(const WorkerPool* pool, Rendezvous& rendezvous, size_t member, size_t replica);
  ReplicaContext(const ReplicaContext&) = delete;
  ~ReplicaContext();

  // Null outside a replica.
  static ReplicaContext* current();

  // Whether this thread is inside a call on that pool.
  static bool is_inside(const WorkerPool& pool);

  bool is_recomputation() const { return pool_ == nullptr; }
  // Whether a backward pass that began inside this context is running.
  bool is_in_backward() const;

  // Where the replicas of this call meet, and this one's number there. Idle replicas are no
  // members.
  Rendezvous& rendezvous;
  const size_t member;
  const size_t replica;

  // Null while random operators use the default generators.
  RandomStream* random = nullptr;
  // Null while BatchNorm sees the whole batch by itself.
  BatchNormScope* batch_norm = nullptr;
  // The other wrappers that the function calls, and the shard that is running. Null unless this is
  // a DataParallel's call.
  Guests* guests = nullptr;
  size_t shard = 0;
  // Of its smallest batch that has any.
  int64_t rows = 0;
  // They hear of every in-place operator.
  std::vector<WriteWatcher*> watchers;

  // How many collectives it has called.
  int64_t collectives = 0;
  // Their differentiable results. The replica's backward must pass through those that any replica's
  // loss uses, since that loss depends on what this one put in.
  std::vector<torch::autograd::Edge> collective_results;
  // Where the nodes that this replica makes begin.
  const NodeRange start = NodeRange::from_now();
  // The call has returned, and this is a backward pass through its results.
  bool is_after_call = false;

 private:
  const WorkerPool* const pool_;
  // A replica may call another wrapper, whose first replica then runs on the same thread.
  ReplicaContext* const outer_;
  const int graph_task_;
};

}  // namespace tutti::dp::internal
