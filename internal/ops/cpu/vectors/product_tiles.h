#pragma once

#include <cstdint>

// A vectorised float32 matrix product for operands with any strides. It is cut into tiles that
// threads can take in any order.
namespace tutti::ops::cpu {

struct Matrix {
  const float* values;
  int64_t row_stride;
  int64_t column_stride;
};

// out [rows, columns] = a [rows, depth] * b [depth, columns] + bias [columns].
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;  // At least 1.
  Matrix a;
  Matrix b{};
  const float* bias = nullptr;
  float* out;
  int64_t out_stride = columns;
  // Adds to `out`, in place of the bias.
  bool accumulate = false;
  // How many threads will share the tiles.
  int64_t threads = 1;
  // What pack() made of b, to use in its place.
  const float* packed_b = nullptr;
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

}  // namespace tutti::ops::cpu
