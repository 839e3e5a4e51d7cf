#include "tutti/nas/architecture.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tutti/nas/internal/model/sampling.h"

namespace tutti::nas {
namespace {

void check_weights(const SearchSpace& space, const CellWeights& cell, const char* name) {
  const at::Tensor& weights = cell.op_weights;
  const int64_t edges = space.edges(), ops = std::ssize(space.ops);
  if (!weights.defined() || weights.dim() < 2 || weights.dim() > 3 || weights.size(0) != edges ||
      weights.size(-1) != ops || weights.numel() == 0) {
    throw std::invalid_argument(c10::str(
        name, ".op_weights is ", weights.defined() ? c10::str(weights.sizes()) : "undefined",
        "; it must be [", edges, ", ", ops, "] or [", edges, ", R, ", ops,
        "]. Under dp, pass the architecture as dp::shared"));
  }
  if (cell.edge_norms &&
      (!cell.edge_norms->defined() || cell.edge_norms->sizes() != at::IntArrayRef{edges})) {
    throw std::invalid_argument(c10::str(name, ".edge_norms must be [", edges, "]"));
  }
}

CellGenotype derive_cell(const SearchSpace& space, const CellWeights& cell) {
  at::Tensor weights = cell.op_weights.dim() == 3 ? cell.op_weights.mean(1) : cell.op_weights;
  if (cell.edge_norms) weights = weights * cell.edge_norms->unsqueeze(1);
  weights = weights.detach().cpu().to(at::kDouble);
  if (!weights.isfinite().all().item<bool>())
    throw std::invalid_argument("the architecture's weights are not finite");
  const auto values = weights.accessor<double, 2>();
  CellGenotype genotype{.inputs = {}, .concat = internal::all_nodes(space.nodes)};
  for (int64_t node = 0; node < space.nodes; ++node) {
    std::vector<std::pair<double, NodeInput>> edges;
    for (int64_t source = 0; source < node + 2; ++source) {
      auto& best = edges.emplace_back(-HUGE_VAL, NodeInput());
      for (int64_t op = 0; op < std::ssize(space.ops); ++op) {
        const double weight = values[SearchSpace::first_edge(node) + source][op];
        if (space.ops[op] != Op::kNone && weight > best.first)
          best = {weight, {space.ops[op], source}};
      }
    }
    std::ranges::stable_sort(edges, std::greater(), [](const auto& edge) { return edge.first; });
    if (edges[0].second.source > edges[1].second.source) std::swap(edges[0], edges[1]);
    genotype.inputs.insert(genotype.inputs.end(), {edges[0].second, edges[1].second});
  }
  return genotype;
}

}  // namespace

void Architecture::check(const SearchSpace& space) const {
  check_weights(space, normal, "normal");
  check_weights(space, reduce, "reduce");
}

at::Tensor edge_softmax(const SearchSpace& space, const at::Tensor& logits) {
  if (logits.sizes() != at::IntArrayRef{space.edges()}) {
    throw std::invalid_argument(
        c10::str("edge_softmax needs [", space.edges(), "], not ", logits.sizes()));
  }
  std::vector<at::Tensor> nodes;
  for (int64_t node = 0; node < space.nodes; ++node) {
    nodes.push_back(logits.narrow(0, SearchSpace::first_edge(node), node + 2).softmax(0));
  }
  return at::cat(nodes);
}

Genotype derive(const SearchSpace& space, const Architecture& architecture) {
  space.check();
  architecture.check(space);
  return {derive_cell(space, architecture.normal), derive_cell(space, architecture.reduce)};
}

Architecture one_hot(const SearchSpace& space, const Genotype& genotype) {
  check_candidate(space, genotype);
  const auto weights_of = [&](const CellGenotype& cell) {
    const at::Tensor weights = at::zeros({space.edges(), std::ssize(space.ops)}, at::kFloat);
    auto values = weights.accessor<float, 2>();
    for (int64_t i = 0; i < std::ssize(cell.inputs); ++i) {
      const auto [op, source] = cell.inputs[i];
      values[SearchSpace::first_edge(i / 2) + source]
            [std::ranges::find(space.ops, op) - space.ops.begin()] += 1;
    }
    return CellWeights{weights};
  };
  return {weights_of(genotype.normal), weights_of(genotype.reduce)};
}

void check_candidate(const SearchSpace& space, const Genotype& genotype) {
  genotype.check();
  for (const CellGenotype* cell : {&genotype.normal, &genotype.reduce}) {
    if (cell->nodes() != space.nodes || cell->concat != internal::all_nodes(space.nodes)) {
      throw std::invalid_argument(c10::str("a candidate's cells must have and output ", space.nodes,
                                           " nodes, as the search space does"));
    }
    for (const NodeInput& input : cell->inputs) {
      if (std::ranges::count(space.ops, input.op) > 0) continue;
      throw std::invalid_argument(
          c10::str("the search space lacks the candidate's ", op_name(input.op)));
    }
  }
}

}  // namespace tutti::nas
