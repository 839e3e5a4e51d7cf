#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include <optional>
#include <tuple>
#include <vector>

#include "tutti/dp/internal/lockstep/ranks.h"
#include "tutti/dp/transfer/loss.h"

// What backward leaves behind in one process, before it is reduced. It is kept apart
// from the parameters' own grad(), so that a failed call leaves no trace.
namespace tutti::dp::internal {

class ReplicaSet;
class WorkerPool;

// One for each parameter; undefined where there is none.
using Gradients = std::vector<at::Tensor>;

// Where a gradient belongs that leaves a shard's graph: at an edge outside the call, or at one of
// the call's arguments or of the wrapper's parameters, by its place.
struct Destination {
  torch::autograd::Edge edge{};
  std::optional<size_t> argument{};
  std::optional<size_t> parameter{};

  // Equal for equal destinations.
  using Key = std::tuple<const void*, uint32_t, std::optional<size_t>, std::optional<size_t>>;
  Key key() const { return {edge.function.get(), edge.input_nr, argument, parameter}; }
};

struct OutsideGradient {
  Destination to;
  at::Tensor gradient;
  // The function found the tensor by itself, and it is none of the shard's own.
  bool is_captured = false;
};

struct Sums {
  explicit Sums(size_t replicas) : gradients(replicas) {}

  // Adds another batch's, each replica's on its own thread.
  void absorb(Sums batch, const ReplicaSet& replicas, WorkerPool& workers);
  void add_reduced(Gradients sums, const ReplicaSet& replicas);
  // Makes `reduced` and `outside` the gradients of the mean.
  void divide(const ReplicaSet& replicas);

  // By replica; empty for one that has not run, or once they are reduced.
  std::vector<Gradients> gradients;
  // The sums of all replicas and ranks.
  Gradients reduced;
  // Whether a window has had a batch that was not reduced at once.
  bool has_whole_gradients = false;
  // For edges, and added up over the shards.
  std::vector<OutsideGradient> outside;
  // Set if the ranks have yet to add up what those bring to the wrappers' parameters, and to these
  // leaves, which are common to them.
  std::optional<std::vector<Term>> common;
  // The replicas knew the count of the batch, and have differentiated the mean.
  bool are_divided = false;
  // Of all ranks. Its sum is undefined until there has been a batch.
  Loss loss;
};

// That of a batch without rows.
Loss blank_loss(const ReplicaSet& replicas);

// A sum of float16 gradients would overflow before it is divided, so it is kept in float32.
inline at::ScalarType type_of_sum(at::ScalarType type) {
  return type == at::kHalf ? at::kFloat : type;
}

// Adds `gradient` to `slot`. A dense slot ends up with memory of its own, laid out as `like`.
void accumulate_into(at::Tensor& slot, at::Tensor gradient, const at::Tensor& like);

}  // namespace tutti::dp::internal
