#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "tutti/nas/genotype.h"
#include "tutti/nas/search_space.h"

// Differentiable candidates. All functions are thread-safe, and throw std::invalid_argument for
// shapes that do not fit the space.
namespace tutti::nas {

struct CellWeights {
  // [edges, ops], or [edges, R, ops] for a rollout batch: sample i uses architecture i mod R.
  at::Tensor op_weights;
  // [edges]: a factor for each edge, as in PC-DARTS.
  std::optional<at::Tensor> edge_norms = std::nullopt;
};

// No axis here is the batch's, so pass it to dp as dp::shared(architecture).
struct Architecture {
  CellWeights normal;
  CellWeights reduce;

  void check(const SearchSpace& space) const;
};

// [edges] -> [edges]: a softmax over each node's incoming edges.
at::Tensor edge_softmax(const SearchSpace& space, const at::Tensor& logits);

// Keeps each node's two strongest edges, with their strongest operation other than none. A rollout
// batch counts as its mean. It reads the weights back to the host, and refuses any that is not
// finite.
Genotype derive(const SearchSpace& space, const Architecture& architecture);

// The genotype's own weights: 1 for what it chooses and 0 elsewhere, float32 on the CPU.
Architecture one_hot(const SearchSpace& space, const Genotype& genotype);

// Throws unless the genotype is a candidate of the space, with all its nodes as outputs.
void check_candidate(const SearchSpace& space, const Genotype& genotype);

}  // namespace tutti::nas
