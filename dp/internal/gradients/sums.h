#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "tutti/dp/transfer/loss.h"

// What backward leaves behind in one process, before it is reduced. It is kept apart
// from the parameters' own grad(), so that a failed call leaves no trace.
namespace tutti::dp::internal {

class ReplicaSet;
class WorkerPool;

// One for each parameter; undefined where there is none.
using Gradients = std::vector<at::Tensor>;

// A gradient for something that is no parameter: a piece of an argument, or a captured leaf.
struct OutsideGradient {
  at::Tensor target;
  at::Tensor gradient;
  bool is_captured = false;
};

// A tensor that is the same on every rank, so that the ranks must add up its gradient. That is
// caught at `leaf`, which is the tensor itself or stands in for it during the call.
struct CommonTensor {
  std::string name;
  at::Tensor tensor;
  at::Tensor leaf;
};

struct Sums {
  explicit Sums(size_t replicas) : gradients(replicas) {}

  // Adds another batch's, each replica's on its own thread.
  void absorb(Sums batch, const ReplicaSet& replicas, WorkerPool& workers);

  // What the gradients have yet to be divided by.
  Count divisor() const { return are_divided ? Count(1) : loss.count; }

  // By replica; empty for one that has not run.
  std::vector<Gradients> gradients;
  // What a window has reduced already, under Options::shard_gradients or shards.
  Gradients reduced;
  // Whether a window has had a batch that was not, on any rank.
  bool has_whole_gradients = false;
  std::vector<OutsideGradient> outside;
  // Only across ranks.
  std::vector<CommonTensor> common;
  // The replicas knew the count of the batch, and have differentiated the mean.
  bool are_divided = false;
  // Set by the reducer.
  bool outside_on_any_rank = false;
  // Its sum is undefined until a shard has run.
  Loss loss;
};

// A sum of float16 gradients would overflow before it is divided, so it is kept in float32.
inline at::ScalarType type_of_sum(at::ScalarType type) {
  return type == at::kHalf ? at::kFloat : type;
}

// Adds `gradient` to `slot`. A dense slot ends up with memory of its own, laid out as `like`.
void accumulate_into(at::Tensor& slot, at::Tensor gradient, const at::Tensor& like);

}  // namespace tutti::dp::internal
