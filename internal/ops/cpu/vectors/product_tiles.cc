#include "tutti/internal/ops/cpu/vectors/product_tiles.h"

#include <algorithm>
#include <array>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/vectors/product_tiles.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// A block of sums fills most of the registers: 24 of AVX-512's 32, or 12 of 16.
constexpr int64_t kRows = kLanes == 16 ? 8 : 6;
constexpr int64_t kVectors = kLanes == 16 ? 3 : 2;
constexpr int64_t kColumns = kVectors * kLanes;
// A panel of b stays in the first cache.
constexpr int64_t kDepth = 144;
constexpr int64_t kTileRows = 768;

// Transposes four rows of four.
HWY_INLINE void copy_transposed(const float* from, int64_t stride, float* to) {
  constexpr hn::FixedTag<float, 4> kFour;
  const auto row = [&](int64_t i) HWY_ATTR { return hn::LoadU(kFour, from + i * stride); };
  const auto low01 = hn::InterleaveLower(kFour, row(0), row(1));
  const auto low23 = hn::InterleaveLower(kFour, row(2), row(3));
  const auto high01 = hn::InterleaveUpper(kFour, row(0), row(1));
  const auto high23 = hn::InterleaveUpper(kFour, row(2), row(3));
  hn::Store(hn::ConcatLowerLower(kFour, low23, low01), kFour, to);
  hn::Store(hn::ConcatUpperUpper(kFour, low23, low01), kFour, to + kColumns);
  hn::Store(hn::ConcatLowerLower(kFour, high23, high01), kFour, to + 2 * kColumns);
  hn::Store(hn::ConcatUpperUpper(kFour, high23, high01), kFour, to + 3 * kColumns);
}

// Copies b's first `depth` rows and `columns` columns to [depth, kColumns], padded to whole
// vectors.
void pack(const Matrix& b, int64_t depth, int64_t columns, float* panel) {
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < columns; j += kLanes) {
        hn::Store(load(b.values + k * b.row_stride + j, columns - j), kD, panel + k * kColumns + j);
      }
    }
    return;
  }
  for (int64_t k = 0; columns % kLanes != 0 && k < depth; ++k) {
    hn::Store(hn::Zero(kD), kD, panel + k * kColumns + columns / kLanes * kLanes);
  }
  const int64_t whole_depth = b.row_stride == 1 ? depth / 4 * 4 : 0;
  for (int64_t j = 0; j < columns; ++j) {
    const float* column = b.values + j * b.column_stride;
    const bool in_block = j / 4 * 4 + 4 <= columns;
    for (int64_t k = 0; in_block && j % 4 == 0 && k < whole_depth; k += 4) {
      copy_transposed(column + k, b.column_stride, panel + k * kColumns + j);
    }
    for (int64_t k = in_block ? whole_depth : 0; k < depth; ++k) {
      panel[k * kColumns + j] = column[k * b.row_stride];
    }
  }
}

// Up to kRows rows of out = start + a * panel. `start` has a row stride of its own.
template <int64_t kUsed, bool kWhole>
HWY_INLINE void multiply_block(const Matrix& a, const float* panel, int64_t depth, int64_t rows,
                               int64_t columns, const Matrix& start, float* out, int64_t stride) {
  const auto left = [&](int64_t v) {
    return kWhole || v + 1 < kUsed ? kLanes : columns - v * kLanes;
  };
  Vector sums[kRows][kUsed];
  const float* sources[kRows];
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kRows; ++i) {
    // Missing rows repeat the last, and are not stored.
    const int64_t row = kWhole ? i : std::min(i, rows - 1);
    sources[i] = a.values + row * a.row_stride;
    HWY_UNROLL(3)
    for (int64_t v = 0; v < kUsed; ++v) {
      const float* from = start.values + row * start.row_stride + v * kLanes;
      sums[i][v] = load(from, left(v));
    }
  }
  for (int64_t k = 0; k < depth; ++k, panel += kColumns) {
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kRows; ++i) {
      const auto factor = hn::Set(kD, sources[i][k * a.column_stride]);
      HWY_UNROLL(3)
      for (int64_t v = 0; v < kUsed; ++v) {
        sums[i][v] = hn::MulAdd(factor, hn::Load(kD, panel + v * kLanes), sums[i][v]);
      }
    }
  }
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kRows; ++i) {
    HWY_UNROLL(3)
    for (int64_t v = 0; v < kUsed; ++v) {
      if (kWhole || i < rows) store(sums[i][v], out + i * stride + v * kLanes, left(v));
    }
  }
}

// The same for any number of rows, with kUsed vectors of the panel.
template <int64_t kUsed>
void multiply_rows(Matrix a, const float* panel, int64_t depth, int64_t rows, int64_t columns,
                   Matrix start, float* out, int64_t stride) {
  for (; rows > 0; rows -= kRows) {
    if (rows >= kRows && columns == kUsed * kLanes) {
      multiply_block<kUsed, true>(a, panel, depth, kRows, columns, start, out, stride);
    } else {
      multiply_block<kUsed, false>(a, panel, depth, rows, columns, start, out, stride);
    }
    a.values += kRows * a.row_stride;
    start.values += kRows * start.row_stride;
    out += kRows * stride;
  }
}

int64_t panel_count(const Product& p) { return (p.columns + kColumns - 1) / kColumns; }

int64_t count_tiles(const Product& p) {
  return (p.rows + kTileRows - 1) / kTileRows * panel_count(p);
}

void run_tile(const Product& p, int64_t tile) {
  const int64_t first_row = tile / panel_count(p) * kTileRows;
  const int64_t end_row = std::min(first_row + kTileRows, p.rows);
  // Panels share the vectors evenly, since one of a single vector is slow.
  const int64_t panels = panel_count(p), vectors = (p.columns + kLanes - 1) / kLanes;
  const int64_t column = tile % panels * vectors / panels * kLanes;
  const int64_t columns =
      std::min((tile % panels + 1) * vectors / panels * kLanes, p.columns) - column;
  constexpr std::array kByVectors{&multiply_rows<1>, &multiply_rows<2>, &multiply_rows<kVectors>};
  const auto rows = kByVectors[(columns - 1) / kLanes];
  float* out = p.out + first_row * p.out_stride + column;
  HWY_ALIGN float bias[kColumns] = {};
  if (p.bias != nullptr) std::copy_n(p.bias + column, columns, bias);
  HWY_ALIGN float panel[kDepth * kColumns];
  for (int64_t k = 0; k < p.depth; k += kDepth) {
    const int64_t depth = std::min(kDepth, p.depth - k);
    Matrix b = p.b;
    b.values += k * b.row_stride + column * b.column_stride;
    pack(b, depth, columns, panel);
    Matrix a = p.a;
    a.values += first_row * a.row_stride + k * a.column_stride;
    const Matrix start =
        k == 0 && !p.accumulate ? Matrix{bias, 0, 1} : Matrix{out, p.out_stride, 1};
    rows(a, panel, depth, end_row - first_row, columns, start, out, p.out_stride);
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(count_tiles);
HWY_EXPORT(run_tile);

int64_t tile_count(const Product& product) { return HWY_DYNAMIC_DISPATCH(count_tiles)(product); }

void multiply_tile(const Product& product, int64_t tile) {
  HWY_DYNAMIC_DISPATCH(run_tile)(product, tile);
}

void multiply(const Product& product) {
  for (int64_t tile = 0, tiles = tile_count(product); tile < tiles; ++tile)
    multiply_tile(product, tile);
}

}  // namespace tutti::ops::cpu
#endif
