#pragma once

#include <memory>
#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/reducer.h"
#include "tutti/dp/internal/replicas/links.h"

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

// One replica's backward passes in one call. While it lives, the gradients of the replica's
// parameters go to `gradients` and not to their grad(), so a failed call leaves no trace.
class ReplicaBackward {
 public:
  // With a reducer, the last pass tells it of each gradient as soon as that is complete.
  ReplicaBackward(const ReplicaSet& replicas, size_t replica, Gradients& gradients,
                  Reducer* reducer);
  ReplicaBackward(const ReplicaBackward&) = delete;
  ~ReplicaBackward();

  // Differentiates one shard's sum. `last` says that no other shard of this replica follows.
  ShardOutcome run(ReplicaContext& context, const Loss& loss, const std::vector<Cut>& cuts,
                   bool last);

 private:
  class Sink;
  struct Reach;

  Reach explore(const std::vector<at::Tensor>& roots) const;
  void receive(size_t index, at::Tensor gradient);

  const std::vector<at::Tensor>& parameters_;
  size_t replica_;
  Gradients& gradients_;
  Reducer* reducer_;
  // Sinks may outlive the call in a graph that the user kept.
  std::shared_ptr<ReplicaBackward*> self_;
  Links links_;
  bool reporting_ = false;
};

}  // namespace tutti::dp::internal
