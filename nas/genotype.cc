#include "tutti/nas/genotype.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstddef>
#include <random>
#include <stdexcept>

namespace tutti::nas {
namespace {

void check_cell(const CellGenotype& cell, std::string_view name) {
  const auto refuse = [&](const auto&... why) {
    throw std::invalid_argument(absl::StrCat(name, why...));
  };
  if (cell.inputs.size() % 2 != 0 || cell.nodes() < 1 || cell.nodes() > kMostNodes) {
    refuse(" has ", cell.inputs.size(), " inputs; it needs two for each of 1 to ", kMostNodes,
           " nodes");
  }
  for (int64_t i = 0; i < std::ssize(cell.inputs); ++i) {
    const auto [op, source] = cell.inputs[i];
    if (op == Op::kNone) refuse("[", i, "] is none; an input needs an operation");
    if (source < 0 || source > i / 2 + 1) {
      refuse("[", i, "] reads state ", source, ", but node ", i / 2, " can read only 0 to ",
             i / 2 + 1);
    }
  }
  if (cell.concat.empty()) refuse("_concat is empty");
  for (const int64_t state : cell.concat) {
    if (state < 2 || state > cell.nodes() + 1) {
      refuse("_concat has ", state, ", but the nodes are states 2 to ", cell.nodes() + 1);
    }
    if (std::ranges::count(cell.concat, state) > 1) refuse("_concat has ", state, " twice");
  }
}

}  // namespace

void Genotype::check() const {
  check_cell(normal, "normal");
  check_cell(reduce, "reduce");
}

Genotype darts_v2() {
  using enum Op;
  return {.normal = {{{kSepConv3x3, 0},
                      {kSepConv3x3, 1},
                      {kSepConv3x3, 0},
                      {kSepConv3x3, 1},
                      {kSepConv3x3, 1},
                      {kSkipConnect, 0},
                      {kSkipConnect, 0},
                      {kDilConv3x3, 2}},
                     {2, 3, 4, 5}},
          .reduce = {{{kMaxPool3x3, 0},
                      {kMaxPool3x3, 1},
                      {kSkipConnect, 2},
                      {kMaxPool3x3, 1},
                      {kMaxPool3x3, 0},
                      {kSkipConnect, 2},
                      {kSkipConnect, 2},
                      {kMaxPool3x3, 1}},
                     {2, 3, 4, 5}}};
}

}  // namespace tutti::nas
