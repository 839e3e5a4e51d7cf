#include "tutti/nas/internal/model/mixed_cell.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <string>

namespace tutti::nas::internal {

MixedCell::MixedCell(const SearchSpace& space, const CellPlan& plan, int64_t partial)
    : plan_(plan), partial_(partial) {
  for (int64_t node = 0; node < space.nodes; ++node) {
    for (int64_t source = 0; source < node + 2; ++source) {
      const std::string edge = "edge" + std::to_string(operations_.size()) + "_";
      auto& candidates = operations_.emplace_back(all_ops().size());
      for (const Op op : space.ops) {
        if (op == Op::kNone) continue;
        candidates[static_cast<size_t>(op)] =
            register_module(edge + std::string(op_name(op)),
                            std::make_shared<Operation>(op, plan.channels / partial,
                                                        plan.stride_from(source), Role::kSearch));
      }
    }
  }
}

at::Tensor MixedCell::forward(std::vector<at::Tensor> states, const std::vector<NodeChoice>& nodes,
                              Normalizer& normalizer) const {
  // Each state's channels that go through the operations, and those that go around.
  std::vector<at::Tensor> through, around;
  const auto divide = [&](const at::Tensor& state) {
    if (partial_ == 1) return through.push_back(state);
    const int64_t part = plan_.channels / partial_;
    const std::vector<at::Tensor> parts = state.split_with_sizes({part, plan_.channels - part}, 3);
    const bool halved = plan_.stride_from(std::ssize(through)) == 2;
    through.push_back(parts[0].contiguous());
    around.push_back(halved ? at::max_pool2d(parts[1].permute({0, 3, 1, 2}), 2, /*stride=*/2,
                                             /*padding=*/0, /*dilation=*/1, /*ceil_mode=*/true)
                                  .permute({0, 2, 3, 1})
                            : parts[1]);
  };
  for (int64_t node = 0; node < std::ssize(nodes); ++node) {
    while (through.size() < states.size()) divide(states[through.size()]);
    const NodeChoice& choice = nodes[node];
    std::vector<Term> terms;
    for (const auto [op, source] : choice.inputs) {
      terms.push_back({operation(SearchSpace::first_edge(node) + source, op), through[source]});
    }
    at::Tensor sum = weighted_sum(terms, choice.weights, normalizer);
    if (partial_ > 1) {
      // Joining and shuffling are linear, so they are done once for the node and not for each edge.
      at::Tensor rest;
      for (int64_t i = 0; i < std::ssize(choice.sources); ++i) {
        const at::Tensor& plain = around[choice.sources[i]];
        const at::Tensor part = choice.edge_norms.defined() ? plain * choice.edge_norms[i] : plain;
        rest = i == 0 ? part : rest + part;
      }
      sum = at::cat({sum, rest}, 3)
                .unflatten(3, {partial_, plan_.channels / partial_})
                .transpose(3, 4)
                .flatten(3)
                .contiguous();
    }
    states.push_back(sum);
  }
  return at::cat(at::TensorList(states).slice(2), 3);
}

}  // namespace tutti::nas::internal
