#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/replicas/links.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/context.h"

// Each shard has an autograd graph of its own, which its replica's thread differentiates. The graph
// is cut off from all that was there before the call: it ends in an Exit wherever it would go on to
// a parameter or a captured tensor, and in a leaf for each argument.
namespace tutti::dp::internal {

// No two calls of a process get the same.
uint64_t new_call_number();

// Hands its gradient to the ShardBackward of this thread.
class Exit final : public StandInNode {
 public:
  // `call` tells whose it is.
  Exit(uint64_t sequence_nr, uint64_t call, Destination to, std::optional<size_t> replica = {})
      : StandInNode(sequence_nr), call(call), to(std::move(to)), replica(replica) {}

  const uint64_t call;
  const Destination to;
  // Set if it stands for that replica's copy of a parameter.
  const std::optional<size_t> replica;

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override;
};

// The exits of one call, for the parameters of its wrapper and of that wrapper's guests.
class Exits {
 public:
  uint64_t call() const { return call_; }

  // Links the trainable parameters of the `active` replicas, until unlink(). A guest's gradients
  // are for its master's own edges.
  void link(const ReplicaSet& replicas, const std::vector<size_t>& active, bool is_guest);
  void unlink() { links_.clear(); }
  // For a later backward pass, since autograd reads saved parameters only if they are linked again.
  [[nodiscard]] Links relink() const;

 private:
  uint64_t call_ = new_call_number();
  std::vector<std::pair<at::Tensor, base_internal::NodePtr>> all_;
  Links links_;
};

// Make it on the replica's thread, before the shard's work.
struct ShardGraph {
  explicit ShardGraph(uint64_t call) : call(call) {}

  // Ends the work: takes over the context's collectives, and puts exits into every edge that leads
  // out, from `results` or from those.
  void close(ReplicaContext& context);

  const Cut* cut_at(const torch::autograd::Node& node) const;

  uint64_t call;
  // It is of a backward pass that made a graph, and its exits lead into the graphs that it ran.
  bool is_derivative = false;
  NodeRange nodes = NodeRange::from_now();
  std::vector<Cut> cuts;
  // Some may be invalid.
  torch::autograd::edge_list results;
  torch::autograd::edge_list collectives;
  // The exits for edges, in the order in which they were found.
  torch::autograd::edge_list exits;
};

// Null unless the node is one.
inline const Exit* as_exit(const torch::autograd::Node& node) {
  return node.num_outputs() == 0 ? dynamic_cast<const Exit*>(&node) : nullptr;
}

}  // namespace tutti::dp::internal
