#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "tutti/dp/transfer/loss.h"

// What backward leaves behind in one process, before it is reduced and divided by the count. It is
// kept apart from the parameters' own grad(), so that a failed call leaves no trace.
namespace tutti::dp::internal {

class ReplicaSet;
class WorkerPool;

// One for each parameter; undefined where there is none.
using Gradients = std::vector<at::Tensor>;

// A gradient for something that is no parameter: a piece of an argument, or a captured leaf.
struct OutsideGradient {
  at::Tensor target;
  at::Tensor gradient;
};

struct Sums {
  explicit Sums(size_t replicas) : gradients(replicas) {}

  // Adds another batch's, each replica's on its own thread.
  void absorb(Sums batch, const ReplicaSet& replicas, WorkerPool& workers);

  // By replica; empty for one that has not run.
  std::vector<Gradients> gradients;
  std::vector<OutsideGradient> outside;
  // Its sum is undefined until a shard has run.
  Loss loss;
};

// Adds `gradient` to `slot`. A dense slot ends up with memory of its own, laid out as `like`.
void accumulate_into(at::Tensor& slot, at::Tensor gradient, const at::Tensor& like);

}  // namespace tutti::dp::internal
