#include "tutti/nas/internal/search/derivation.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cstdint>

#include "tutti/nas/internal/search/fitting.h"

namespace tutti::nas::internal {
namespace {

// [edges, ops], float64 on the CPU.
at::Tensor strengths_of(const CellWeights& cell) {
  const auto& [weights, norms] = cell;
  return (norms ? weights * norms->unsqueeze(1) : weights).detach().cpu().to(at::kDouble);
}

double strength_of(const SearchSpace& space, const CellGenotype& cell,
                   const at::Tensor& strengths) {
  const auto values = strengths.accessor<double, 2>();
  double sum = 0;
  for (int64_t i = 0; i < std::ssize(cell.inputs); ++i) {
    const auto [op, source] = cell.inputs[i];
    sum += values[SearchSpace::first_edge(i / 2) + source]
                 [std::ranges::find(space.ops, op) - space.ops.begin()];
  }
  return sum;
}

}  // namespace

Choices derive_fitting(const CellSpace& space, const Architecture& architecture, CostMeter& meter) {
  const SearchSpace& edges = space.supernet_options().space;
  const at::Tensor normal = strengths_of(architecture.normal),
                   reduce = strengths_of(architecture.reduce);
  const auto merit = [&](const Choices& choices) {
    const Genotype genotype = space.cells(choices);
    return strength_of(edges, genotype.normal, normal) +
           strength_of(edges, genotype.reduce, reduce);
  };
  return shrink_to_fit(meter, space.choices(derive(edges, architecture)), merit);
}

}  // namespace tutti::nas::internal
