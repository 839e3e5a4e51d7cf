#pragma once

#include <cstddef>
#include <cstdint>

// Matrix products for weights that never change, and so are rearranged only once.
namespace tutti::ops::cpu {

enum class Activation { kNone, kRelu, kSilu };

// What becomes of a product's sums while they are in the cache: out = activation(sum + bias), or
// with a `share`, out += share * activation(sum + bias).
struct Epilogue {
  const float* bias;
  Activation activation;
  float share;
  float* out;
  int64_t out_stride;
};

// input [rows, depth] * weights [columns, depth]^T. The weights are stored in panels, each for a
// few of the result's columns. Threads may take panels and rows in any order, and a row's result
// does not depend on the other rows. Sizes are in bytes, and buffers are aligned to 64.
struct PanelProduct {
  int64_t panel_columns;
  int64_t (*panel_size)(int64_t depth);
  // From that many rows of weights, at most panel_columns.
  void (*pack_panel)(const float* weights, int64_t columns, int64_t depth, std::byte* panel);
  int64_t (*input_size)(int64_t rows, int64_t depth);
  void (*pack_row)(const float* values, int64_t row, int64_t rows, int64_t depth, std::byte* input);
  // The epilogue's pointers are at the panel's first column.
  void (*multiply)(const std::byte* input, int64_t rows, const std::byte* panel, int64_t columns,
                   int64_t depth, Epilogue epilogue);
};

// Both are for this processor's best instruction set.
PanelProduct float_product();
// Rounds both operands to 8 bits, with a scale for each 256 numbers of a row. The integer sums are
// exact, so every instruction set gets the same ones.
PanelProduct byte_product();

}  // namespace tutti::ops::cpu
