#pragma once

#include <memory>
#include <vector>

#include "tutti/dp/internal/reducer.h"
#include "tutti/dp/transfer/internal/links.h"
#include "tutti/dp/transfer/internal/scatterer.h"

namespace tutti::dp::internal {

// A gradient for something that is no parameter: a piece of an argument, or a captured leaf.
struct OutsideGradient {
  at::Tensor target;
  at::Tensor gradient;
};

// One replica's backward passes in one call. While it lives, the gradients of the replica's
// parameters go to `gradients` and not to their grad(), so a failed call leaves no trace.
class ReplicaBackward {
 public:
  // With a reducer, the last pass hands each bucket in as soon as it is complete.
  ReplicaBackward(const ReplicaSet& replicas, size_t replica, Gradients& gradients,
                  Reducer* reducer);
  ReplicaBackward(const ReplicaBackward&) = delete;
  ~ReplicaBackward();

  // Differentiates one shard's loss. Returns whether it depends on anything that needs a gradient.
  bool run(const at::Tensor& sum, const std::vector<Cut>& cuts, bool last,
           std::vector<OutsideGradient>& outside);

 private:
  class Sink;
  struct Reach;

  Reach explore(const std::vector<at::Tensor>& roots) const;
  void receive(size_t index, at::Tensor gradient);
  void expect(const std::vector<size_t>& parameters);
  void arrived(size_t bucket);

  const std::vector<at::Tensor>& parameters_;
  size_t replica_;
  Gradients& gradients_;
  Reducer* reducer_;
  // Sinks may outlive the call in a graph that the user kept.
  std::shared_ptr<ReplicaBackward*> self_;
  Links links_;
  // For a parameter whose gradient is still to come in the last pass, its bucket.
  std::vector<std::optional<size_t>> awaited_;
  std::vector<size_t> missing_;
};

// Adds `gradient` to `slot`. A dense slot ends up with memory of its own, laid out as `like`.
void accumulate_into(at::Tensor& slot, at::Tensor gradient, const at::Tensor& like);

}  // namespace tutti::dp::internal
