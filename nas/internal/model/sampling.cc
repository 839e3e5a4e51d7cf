#include "tutti/nas/internal/model/sampling.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace tutti::nas {
namespace {

// Remainders stand in for std's distributions, whose numbers differ between standard libraries.
Op draw_op(const SearchSpace& space, std::mt19937_64& random) {
  std::vector<Op> ops = space.ops;
  std::erase(ops, Op::kNone);
  return ops[random() % ops.size()];
}

// Both inputs, in the order of their sources.
void draw_node(const SearchSpace& space, int64_t node, std::mt19937_64& random,
               CellGenotype& cell) {
  const int64_t states = node + 2;
  const auto first = static_cast<int64_t>(random() % states);
  const auto second = static_cast<int64_t>((first + 1 + random() % (states - 1)) % states);
  cell.inputs[2 * node] = {draw_op(space, random), std::min(first, second)};
  cell.inputs[2 * node + 1] = {draw_op(space, random), std::max(first, second)};
}

}  // namespace

std::vector<int64_t> internal::all_nodes(int64_t nodes) {
  std::vector<int64_t> states(nodes);
  std::iota(states.begin(), states.end(), 2);
  return states;
}

Genotype random_genotype(const SearchSpace& space, uint64_t seed) {
  space.check();
  std::mt19937_64 random(seed);
  Genotype genotype;
  for (CellGenotype* cell : {&genotype.normal, &genotype.reduce}) {
    *cell = {std::vector<NodeInput>(2 * space.nodes), internal::all_nodes(space.nodes)};
    for (int64_t node = 0; node < space.nodes; ++node) draw_node(space, node, random, *cell);
  }
  return genotype;
}

}  // namespace tutti::nas
