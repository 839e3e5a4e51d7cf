#include "tutti/nas/internal/search/controller.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

namespace tutti::nas::internal {

Noise Noise::draw(const SearchSpace& space, int64_t rollout, double temperature) {
  const at::Tensor waits =
      at::empty({2, space.edges(), rollout, std::ssize(space.ops)}).exponential_();
  return {-waits.clamp_min(1e-30).log(), temperature};
}

Controller::Controller(const SearchSpace& space, bool edge_norms) : space_(space) {
  op_logits_ =
      register_parameter("op_logits", 1e-3 * at::randn({2, space.edges(), std::ssize(space.ops)}));
  if (edge_norms)
    edge_logits_ = register_parameter("edge_logits", 1e-3 * at::randn({2, space.edges()}));
}

Architecture Controller::forward(const Noise& noise) const {
  const at::Tensor logits = noise.gumbel.defined()
                                ? (op_logits_.unsqueeze(2) + noise.gumbel) / noise.temperature
                                : op_logits_;
  const auto cell = [&](int64_t kind) {
    CellWeights weights{logits[kind].softmax(-1)};
    if (edge_logits_.defined()) weights.edge_norms = edge_softmax(space_, edge_logits_[kind]);
    return weights;
  };
  return {cell(0), cell(1)};
}

}  // namespace tutti::nas::internal
