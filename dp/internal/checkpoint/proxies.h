#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "tutti/dp/internal/checkpoint/sample.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/internal/base/libtorch.h"

// LibTorch gives C++ no hook on the tensors that a graph saves. So each node of a checkpointed
// block is replaced by a proxy with the same edges. The first proxy to run recomputes the block,
// and each then runs its twin in the new graph. No backward pass is nested in another, so
// everything that looks at the graph, from autograd::grad to the reduction, sees what it would
// without a checkpoint.
namespace tutti::dp::internal {

// The nodes that one run of a block made, in an order that depends only on the graph's shape.
struct BlockGraph {
  // The run began at `start` and has just ended. Tape says what `sent` and `received` are.
  BlockGraph(NodeRange start, const std::vector<at::Tensor>& outputs,
             const std::vector<at::Tensor>& sent, const torch::autograd::edge_list& received);

  std::vector<base_internal::NodePtr> nodes;
  std::shared_ptr<const OutputSample> sample;
};

// Returns aliases of `outputs` whose history is made of proxies, and makes that of `sent` so too.
std::vector<at::Tensor> swap_for_proxies(const BlockGraph& graph,
                                         const std::vector<at::Tensor>& outputs,
                                         const std::vector<at::Tensor>& sent,
                                         std::function<BlockGraph()> recompute);

}  // namespace tutti::dp::internal
