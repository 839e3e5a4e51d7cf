#pragma once

#include <cstdint>

#include "tutti/internal/ops/cpu/activation/curves.h"

// The float32 matrix product, for operands with any strides. It is cut into tiles that threads can
// take in any order.
namespace tutti::ops::cpu {

struct Matrix {
  const float* values;
  int64_t row_stride;
  int64_t column_stride;
};

// What becomes of the sums while they are in the cache:
//   out = activation(scale * (sums + bias) + out, if it accumulates)
struct Epilogue {
  const float* bias = nullptr;  // [columns]
  float scale = 1;
  bool accumulate = false;
  Activation activation = Activation::kNone;
};

// The sums are a [rows, depth] * b [depth, columns].
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;  // At least 1.
  Matrix a;
  Matrix b{};
  // What pack() made of b, to use in its place. A row's result then does not depend on other rows.
  const float* packed_b = nullptr;
  // The caller's word that b's rows lie well in the cache, so that a copy would not pay.
  bool b_is_compact = false;
  float* out;
  int64_t out_stride = columns;
  Epilogue epilogue{};
  // How many threads will share the tiles.
  int64_t threads = 1;
};

// Rearranges a matrix that is the `b` of many products. `to` is aligned to 64 bytes, and has room
// for packed_size() numbers.
int64_t packed_size(int64_t depth, int64_t columns);
void pack(const Matrix& b, int64_t depth, int64_t columns, float* to);

// Tiles are independent, and an element's value does not depend on how they are cut.
int64_t tile_count(const Product& product);
void multiply_tile(const Product& product, int64_t tile);

// All of them, on this thread.
void multiply(const Product& product);

// Copies `from` [rows, columns] to rows that lie `stride` apart, with zeros or repeats up to the
// next multiple of 16.
void copy_matrix(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t stride);

}  // namespace tutti::ops::cpu
