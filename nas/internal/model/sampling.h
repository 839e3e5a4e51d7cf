#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "tutti/nas/genotype.h"

// Remainders stand in for std's distributions, whose numbers differ between standard libraries.
namespace tutti::nas::internal {

std::vector<int64_t> all_nodes(int64_t nodes);

// Draws both inputs of a node, in the order of their sources.
void redraw_node(const SearchSpace& space, int64_t node, std::mt19937_64& random,
                 CellGenotype& cell);

// Takes each node from either parent, then redraws one node or one operation.
Genotype breed(const SearchSpace& space, const Genotype& first, const Genotype& second,
               std::mt19937_64& random);

}  // namespace tutti::nas::internal
