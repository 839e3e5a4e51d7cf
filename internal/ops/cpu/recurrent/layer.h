#pragma once

#include <cstdint>
#include <vector>

#include "tutti/internal/ops/cpu/recurrent/cells.h"
#include "tutti/internal/ops/fused.h"

namespace tutti::ops::cpu {

// One layer of an LSTM or a GRU, in one or both directions. Its results are y, h and for an LSTM c.
struct RecurrentLayer {
  // x is [all rows, inputs], step by step. The states are [directions, first step's rows, width].
  // Each direction has four weights. A GRU's c and the biases may be undefined.
  enum Input { kX, kH, kC, kWeights };
  enum Weight { kOfX, kOfH, kBiasOfX, kBiasOfH, kWeightsInDirection };

  Tensors reference(const Tensors& in) const;
  size_t results() const { return cell == Cell::kLstm ? 3 : 2; }

  Cell cell;
  // Of each step. They never grow.
  std::vector<int64_t> rows;
  // Whether a backward pass may follow.
  bool keeps_gates;
};

}  // namespace tutti::ops::cpu
