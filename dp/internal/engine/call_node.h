#pragma once

#include <memory>
#include <vector>

#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/gradients/shard_graph.h"

// Each result of a call has a small node of its own, in front of the one that stands for the call.
// So a backward pass comes to a result's hooks only if its loss depends on that result. And as on
// one device, the call's graphs live just as long as any result does that no pass has freed.
namespace tutti::dp::internal {

struct SavedCall {
  // The wrapper, and then its guests.
  std::vector<std::shared_ptr<Engine>> engines;
  // Each has one result for each of the node's.
  std::vector<ShardGraph> graphs;
};

class CallNode : public torch::autograd::Node {
 public:
  using Node::Node;

  // A result that is freed leaves its share here, until this node has run too.
  void keep(std::shared_ptr<const SavedCall> saved);
  void release_variables() override { keep(nullptr); }

 private:
  std::shared_ptr<const SavedCall> kept_;
};

// A new edge that leads to the input `call` of a CallNode, and owns a share of `saved`.
torch::autograd::Edge result_edge(const torch::autograd::Edge& call,
                                  std::shared_ptr<const SavedCall> saved);

// Makes the tensor, which may be undefined, the next result of the CallNode.
void add_result(const at::Tensor& tensor, const base_internal::NodePtr& call,
                std::shared_ptr<const SavedCall> saved);

}  // namespace tutti::dp::internal
