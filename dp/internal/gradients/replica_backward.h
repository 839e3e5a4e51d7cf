#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "tutti/dp/internal/batch/gatherer.h"
#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/reducer.h"
#include "tutti/dp/internal/replicas/links.h"
#include "tutti/dp/internal/tensors/graph.h"

// The backward pass that a replica runs by itself under DataParallel::backward. It stops at the
// replica's parameters and at the call's arguments, and collects their gradients.
namespace tutti::dp::internal {

// What one shard's backward pass gives, apart from the parameters' gradients.
struct ShardOutcome {
  // Detached.
  Loss loss;
  // Whether the loss depends on anything that needs a gradient.
  bool differentiable = false;
  std::vector<OutsideGradient> outside;
};

// A backward pass drops the gradient of a leaf that nobody holds, and counts every other leaf as
// captured, since a count of holders does not say who they are. This clears that mark where the
// leaf belongs to the shard's rows: the function made it of an argument, or returns it.
void clear_own_leaves(std::vector<OutsideGradient>& outside, const Scatterer& inputs,
                      const Flattened& results);

// When the replicas learn the count that the loss is divided by.
enum class CountKnown {
  // They wait for it, and each differentiates its part of the mean.
  kBeforeBackward,
  // Options::shards, where waiting takes the memory of all shards. Each differentiates its sum,
  // unless the size of the gradient matters in its graph.
  kOnRequest,
  // In a window, and with micro-batches.
  kTooLate,
};

// Where a shard stands in its call.
struct ShardPlace {
  // No other shard of this replica follows.
  bool last = true;
  // The rows of all ranks, over the shard's.
  double batch_ratio = 1;
  CountKnown count = CountKnown::kBeforeBackward;
};

// Keeps the hooks of captured leaves from running in each replica. They run on delivery.
class CapturedHooks {
 public:
  // Returns whether the leaf had any, in which case this now holds it. Thread-safe.
  bool pause(const at::Tensor& leaf);

 private:
  std::mutex mutex_;
  std::list<PausedHooks> paused_;
};

// One replica's backward passes in one call. While it lives, the gradients of the replica's
// parameters go to `gradients` and not to their grad(), so a failed call leaves no trace.
class ReplicaBackward {
 public:
  // A reducer, if given, hears of each gradient as soon as that is complete.
  ReplicaBackward(const ReplicaSet& replicas, size_t replica, Gradients& gradients,
                  Reducer* reducer, CapturedHooks& captured_hooks);
  ReplicaBackward(const ReplicaBackward&) = delete;
  ~ReplicaBackward();

  // Differentiates one shard's loss. The gradients are those of its part of the mean under
  // kBeforeBackward, and otherwise of its sum.
  ShardOutcome run(ReplicaContext& context, const Loss& loss, const std::vector<Cut>& cuts,
                   const ShardPlace& place);

 private:
  class Sink;
  struct Reach;

  Reach explore(const std::vector<at::Tensor>& roots, const torch::autograd::edge_list& collectives,
                CountKnown count) const;
  Reach agree_on_roots(ReplicaContext& context, std::vector<at::Tensor>& roots,
                       const std::vector<Cut>& cuts, CountKnown count) const;
  std::vector<OutsideGradient> run_with_captured(const ReplicaContext& context,
                                                 const std::vector<at::Tensor>& roots,
                                                 const std::vector<at::Tensor>& seeds,
                                                 const Reach& reach, const std::vector<Cut>& cuts);
  at::Tensor as_sum(at::Tensor gradient) const;
  void receive(size_t index, at::Tensor gradient);

  const std::vector<at::Tensor>& parameters_;
  size_t replica_;
  Gradients& gradients_;
  Reducer* reducer_;
  CapturedHooks& captured_hooks_;
  // Sinks may outlive the call in a graph that the user kept.
  std::shared_ptr<ReplicaBackward*> self_;
  Links links_;
  bool reporting_ = false;
  // If defined, the running pass differentiates the sum over this, and multiplies by it again.
  at::Tensor divisor_;
};

}  // namespace tutti::dp::internal
