#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tutti/dp/internal/batch/gatherer.h"
#include "tutti/dp/internal/engine/ports.h"
#include "tutti/dp/internal/gradients/shard_graph.h"

// Autograd for forward() and apply(). In the caller's graph, one node stands for the whole call. It
// has the replicas differentiate their shards' graphs, and reduces their gradients as backward()
// does.
//
// If such a pass makes a graph, that is again one for each shard, with a node that stands for them.
// What a later pass through it brings to the first graphs waits there for their own node. So each
// graph runs once in a pass, and a hook sees its whole gradient.
namespace tutti::dp::internal {

// A call that has returned.
struct JointCall {
  // The wrapper, and then its guests.
  std::vector<std::shared_ptr<Engine>> engines;
  Ranks& ranks;
  // What all ranks call it.
  std::string name;
  // None if the rank is idle.
  std::vector<Shard> shards;
  // It is no longer linked.
  Exits exits;
  // Their results are result_edges().
  std::vector<ShardGraph> graphs;
  // One for each parameter, and then those of the arguments and the captured tensors.
  Ports inputs;
};

// The edges of all tensors in a shard's results, in the order that attach_results expects.
torch::autograd::edge_list result_edges(const Flattened& results);

// Gives the joined and detached `results` their node.
void attach_results(JointCall call, Gatherer& results);

}  // namespace tutti::dp::internal
