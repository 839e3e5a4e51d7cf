#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/internal/ops/cpu/product/tiles.h"

namespace tutti::ops::cpu {

// input [rows, depth] * weights [columns, depth]^T, with both rounded to 8 bits and a scale for
// each 256 numbers of a row. The integer sums are exact, so every instruction set gets the same
// ones.
//
// The weights are stored in panels, each for a few of the result's columns. Threads may take panels
// and rows in any order, and a row's result does not depend on the other rows. Sizes are in bytes,
// and buffers are aligned to 64.
struct ByteProduct {
  int64_t panel_columns;
  int64_t (*panel_size)(int64_t depth);
  // From that many rows of weights, at most panel_columns.
  void (*pack_panel)(const float* weights, int64_t columns, int64_t depth, std::byte* panel);
  int64_t (*input_size)(int64_t rows, int64_t depth);
  void (*pack_row)(const float* values, int64_t row, int64_t rows, int64_t depth, std::byte* input);
  // The product's columns from `first` on, from their panel and the packed input.
  void (*multiply)(const Product& product, const std::byte* input, const std::byte* panel,
                   int64_t first);
};

// For this processor's best instruction set.
ByteProduct byte_product();

}  // namespace tutti::ops::cpu
