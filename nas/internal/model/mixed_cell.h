#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tutti/nas/genotype.h"
#include "tutti/nas/internal/model/backbone.h"

namespace tutti::nas::internal {

// What a node runs, and how it weighs the results.
struct NodeChoice {
  std::vector<NodeInput> inputs;
  // [B or 1, inputs], or undefined for ones.
  at::Tensor weights;
  // The edges that carry the channels which go around the operations, and their factors: [sources],
  // or undefined for ones.
  std::vector<int64_t> sources;
  at::Tensor edge_norms;
};

// A cell with every operation on every edge.
class MixedCell : public torch::nn::Module {
 public:
  // One in `partial` channels goes through the operations.
  MixedCell(const SearchSpace& space, const CellPlan& plan, int64_t partial);

  // From the two inputs to the joined nodes.
  at::Tensor forward(std::vector<at::Tensor> states, const std::vector<NodeChoice>& nodes,
                     Normalizer& normalizer) const;

  // Null for none.
  const Operation* operation(int64_t edge, Op op) const {
    return operations_[edge][static_cast<size_t>(op)].get();
  }

 private:
  CellPlan plan_;
  int64_t partial_;
  std::vector<std::vector<std::shared_ptr<Operation>>> operations_;
};

}  // namespace tutti::nas::internal
