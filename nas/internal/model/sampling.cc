#include "tutti/nas/internal/model/sampling.h"

#include <algorithm>
#include <numeric>

namespace tutti::nas::internal {
namespace {

Op draw_op(const SearchSpace& space, std::mt19937_64& random) {
  std::vector<Op> ops = space.ops;
  std::erase(ops, Op::kNone);
  return ops[random() % ops.size()];
}

}  // namespace

std::vector<int64_t> all_nodes(int64_t nodes) {
  std::vector<int64_t> states(nodes);
  std::iota(states.begin(), states.end(), 2);
  return states;
}

void redraw_node(const SearchSpace& space, int64_t node, std::mt19937_64& random,
                 CellGenotype& cell) {
  const int64_t states = node + 2;
  const auto first = static_cast<int64_t>(random() % states);
  const auto second = static_cast<int64_t>((first + 1 + random() % (states - 1)) % states);
  cell.inputs[2 * node] = {draw_op(space, random), std::min(first, second)};
  cell.inputs[2 * node + 1] = {draw_op(space, random), std::max(first, second)};
}

Genotype breed(const SearchSpace& space, const Genotype& first, const Genotype& second,
               std::mt19937_64& random) {
  Genotype child = first;
  for (const auto cell : {&Genotype::normal, &Genotype::reduce}) {
    for (int64_t i = 0; i < 2 * space.nodes; i += 2) {
      if (random() % 2 == 0) std::copy_n(&(second.*cell).inputs[i], 2, &(child.*cell).inputs[i]);
    }
  }
  CellGenotype& cell = random() % 2 == 0 ? child.normal : child.reduce;
  const auto input = static_cast<int64_t>(random() % cell.inputs.size());
  if (random() % 2 == 0) {
    redraw_node(space, input / 2, random, cell);
  } else {
    cell.inputs[input].op = draw_op(space, random);
  }
  return child;
}

}  // namespace tutti::nas::internal

namespace tutti::nas {

Genotype random_genotype(const SearchSpace& space, uint64_t seed) {
  space.check();
  std::mt19937_64 random(seed);
  Genotype genotype;
  for (CellGenotype* cell : {&genotype.normal, &genotype.reduce}) {
    *cell = {std::vector<NodeInput>(2 * space.nodes), internal::all_nodes(space.nodes)};
    for (int64_t node = 0; node < space.nodes; ++node)
      internal::redraw_node(space, node, random, *cell);
  }
  return genotype;
}

}  // namespace tutti::nas
