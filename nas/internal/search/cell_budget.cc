#include "tutti/nas/internal/search/cell_budget.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cstdint>
#include <utility>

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

CellBudget::CellBudget(const CellSpaceOptions& options, const Budget& budget, Stopwatch stopwatch)
    : edges_(options.supernet.space),
      space_(options),
      meter_(space_, budget, {options.network.input_channels, options.height, options.width},
             std::move(stopwatch)) {}

Genotype CellBudget::fit(const Architecture& architecture) {
  const at::Tensor normal = strengths_of(architecture.normal),
                   reduce = strengths_of(architecture.reduce);
  const auto merit = [&](const Choices& choices) {
    const Genotype genotype = space_.cells(choices);
    return strength_of(edges_, genotype.normal, normal) +
           strength_of(edges_, genotype.reduce, reduce);
  };
  return space_.cells(shrink_to_fit(meter_, space_.choices(derive(edges_, architecture)), merit));
}

}  // namespace tutti::nas::internal
