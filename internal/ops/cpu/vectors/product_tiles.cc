#include "tutti/internal/ops/cpu/vectors/product_tiles.h"

#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <numeric>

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
// A panel of b, [kDepth, kColumns], stays in the first cache, and a tile's part of a in the second.
constexpr int64_t kDepth = kLanes == 16 ? 144 : 256;
constexpr int64_t kTileRows = kLanes == 16 ? 768 : 288;
// Panels are packed several at a time, which reads b in longer runs.
constexpr int64_t kPanelsInGroup = kLanes == 16 ? 2 : 8;
constexpr int64_t kPanelSize = kDepth * kColumns;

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

// Panels share the vectors of a row evenly, since one of a single vector is slow.
struct Panels {
  explicit Panels(int64_t columns)
      : columns(columns),
        vectors(divide_up(columns, kLanes)),
        count(divide_up(vectors, kVectors)) {}
  int64_t first_column(int64_t panel) const {
    return std::min(panel * vectors / count * kLanes, columns);
  }

  int64_t columns, vectors, count;
};

// Copies b's first `depth` rows and `columns` columns to [depth, kColumns], padded to whole
// vectors.
void pack_transposed(const Matrix& b, int64_t depth, int64_t columns, float* panel) {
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

// Packs `count` panels of b's first `depth` rows. Panel i has the columns from edges[i].
void pack_panels(const Matrix& b, int64_t depth, const int64_t* edges, int64_t count, float* to) {
  if (b.column_stride != 1) {
    for (int64_t i = 0; i < count; ++i) {
      pack_transposed({b.values + edges[i] * b.column_stride, b.row_stride, b.column_stride}, depth,
                      edges[i + 1] - edges[i], to + i * depth * kColumns);
    }
    return;
  }
  // A few rows at a time: the hardware does not prefetch across long strides.
  constexpr int64_t kAhead = 8;
  for (int64_t first = 0; first < depth; first += kAhead) {
    const int64_t end = std::min(first + kAhead, depth);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = edges[i]; j < edges[i + 1]; j += kLanes) {
        const int64_t left = edges[i + 1] - j;
        float* column = to + i * depth * kColumns + j - edges[i];
        for (int64_t k = first; k < end; ++k) {
          const float* from = b.values + k * b.row_stride + j;
          hwy::Prefetch(from + kAhead * b.row_stride);
          hn::Store(load(from, left), kD, column + k * kColumns);
        }
      }
    }
  }
}

// A matrix in blocks of kRows rows, which lie `block_stride` apart.
struct Blocks {
  Matrix first;
  int64_t block_stride;
};

// Long strides would crowd a few sets of the caches, so such a matrix is copied to `to`.
Blocks compact(const Matrix& a, int64_t rows, int64_t depth, float* to) {
  if (a.column_stride == 1 && a.row_stride > 2 * kDepth) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t k = 0; k < depth; k += kLanes) {
        hn::Store(load(a.values + i * a.row_stride + k, depth - k), kD, to + i * kDepth + k);
      }
    }
    return {{to, kDepth, 1}, kRows * kDepth};
  }
  if (a.row_stride != 1 || a.column_stride < 128) return {a, kRows * a.row_stride};
  constexpr int64_t kAhead = 8;
  const int64_t whole = rows / kRows * kRows;
  for (int64_t first = 0; first < depth; first += kAhead) {
    const int64_t end = std::min(first + kAhead, depth);
    for (int64_t i = 0; i < rows; i += kRows) {
      for (int64_t k = first; k < end; ++k) {
        const float* from = a.values + k * a.column_stride + i;
        hwy::Prefetch(from + kAhead * a.column_stride);
        if (i < whole) {
          hwy::CopyBytes<kRows * sizeof(float)>(from, to + i * depth + k * kRows);
        } else {
          std::copy_n(from, rows - i, to + i * depth + k * kRows);
        }
      }
    }
  }
  return {{to, 1, kRows}, kRows * depth};
}

// Up to kHeight rows of out = start + a * panel. `start` has a row stride of its own. It is
// added last, so that a long sum is rounded at its full size only once for each panel.
template <int64_t kHeight, int64_t kUsed, bool kWhole>
HWY_INLINE void multiply_block(const Matrix a, const float* panel, int64_t depth, int64_t rows,
                               int64_t columns, const Matrix start, float* out, int64_t stride) {
  const auto left = [&](int64_t v) {
    return kWhole || v + 1 < kUsed ? kLanes : columns - v * kLanes;
  };
  Vector sums[kHeight][kUsed];
  const float* sources[kHeight];
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kHeight; ++i) {
    // Missing rows repeat the last, and are not stored.
    sources[i] = a.values + (kWhole ? i : std::min(i, rows - 1)) * a.row_stride;
    HWY_UNROLL(3)
    for (int64_t v = 0; v < kUsed; ++v) sums[i][v] = hn::Zero(kD);
  }
  HWY_UNROLL(2)
  for (int64_t k = 0; k < depth; ++k, panel += kColumns) {
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kHeight; ++i) {
      const auto factor = hn::Set(kD, sources[i][k * a.column_stride]);
      HWY_UNROLL(3)
      for (int64_t v = 0; v < kUsed; ++v) {
        sums[i][v] = hn::MulAdd(factor, hn::Load(kD, panel + v * kLanes), sums[i][v]);
      }
    }
  }
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kHeight; ++i) {
    HWY_UNROLL(3)
    for (int64_t v = 0; v < kUsed; ++v) {
      if (!kWhole && i >= rows) continue;
      const Vector before = load(start.values + i * start.row_stride + v * kLanes, left(v));
      store(hn::Add(before, sums[i][v]), out + i * stride + v * kLanes, left(v));
    }
  }
}

// The same for any number of rows, with kUsed vectors of the panel.
template <int64_t kUsed>
void multiply_rows(const Blocks& blocks, const float* panel, int64_t depth, int64_t rows,
                   int64_t columns, Matrix start, float* out, int64_t stride) {
  for (Matrix a = blocks.first; rows > 0; rows -= kRows) {
    // The hardware does not foresee the next block's rows if they lie far apart.
    for (int64_t i = kRows; stride >= 256 && depth >= 64 && i < 2 * kRows; ++i)
      hwy::Prefetch(out + i * stride);
    const bool whole = rows >= kRows && columns == kUsed * kLanes;
    // A stride that the compiler knows saves an addition for each row.
    if (whole && a.row_stride == 1) {
      multiply_block<kRows, kUsed, true>({a.values, 1, a.column_stride}, panel, depth, kRows,
                                         columns, start, out, stride);
    } else if (whole && a.column_stride == 1) {
      multiply_block<kRows, kUsed, true>({a.values, a.row_stride, 1}, panel, depth, kRows, columns,
                                         start, out, stride);
    } else if (rows <= 4) {
      multiply_block<4, kUsed, false>(a, panel, depth, rows, columns, start, out, stride);
    } else {
      multiply_block<kRows, kUsed, false>(a, panel, depth, rows, columns, start, out, stride);
    }
    a.values += blocks.block_stride;
    start.values += kRows * start.row_stride;
    out += kRows * stride;
  }
}

// The tiles in each direction. Threads get equally many.
struct Grid {
  explicit Grid(const Product& p) : down(divide_up(p.rows, kTileRows)) {
    if (p.threads == 1) return;
    if (p.rows > p.columns && p.rows >= p.threads * 8 * kRows) {
      down = divide_up(down, p.threads) * p.threads;
    } else {
      across = std::min(p.threads / std::gcd(down, p.threads), Panels(p.columns).count);
    }
  }

  int64_t down;
  int64_t across = 1;
};

int64_t count_tiles(const Product& p) {
  const Grid grid(p);
  return grid.down * grid.across;
}

int64_t count_packed(int64_t depth, int64_t columns) {
  return depth * Panels(columns).count * kColumns;
}

void pack_whole(const Matrix& b, int64_t depth, int64_t columns, float* to) {
  const Panels panels(columns);
  for (int64_t k = 0; k < depth; k += kDepth) {
    const int64_t part = std::min(kDepth, depth - k);
    for (int64_t i = 0; i < panels.count; ++i, to += part * kColumns) {
      const std::array edges{panels.first_column(i), panels.first_column(i + 1)};
      pack_panels({b.values + k * b.row_stride, b.row_stride, b.column_stride}, part, edges.data(),
                  1, to);
    }
  }
}

// out's `rows` from `first_row`, and `columns` from `column`, for b's `depth` rows from `k`.
void run_panel(const Product& p, const Blocks& a, const float* panel, int64_t k, int64_t depth,
               int64_t first_row, int64_t rows, int64_t column, int64_t columns) {
  constexpr std::array kByVectors{&multiply_rows<1>, &multiply_rows<2>, &multiply_rows<kVectors>};
  float* out = p.out + first_row * p.out_stride + column;
  HWY_ALIGN static constexpr float kZeros[kColumns] = {};
  const Matrix start = k > 0 || p.accumulate
                           ? Matrix{out, p.out_stride, 1}
                           : Matrix{p.bias != nullptr ? p.bias + column : kZeros, 0, 1};
  kByVectors[(columns - 1) / kLanes](a, panel, depth, rows, columns, start, out, p.out_stride);
}

void run_tile(const Product& p, int64_t tile) {
  thread_local const auto scratch =
      hwy::AllocateAligned<float>(kPanelsInGroup * kPanelSize + kTileRows * kDepth);
  const Grid grid(p);
  const auto row_of = [&](int64_t i) {
    return std::min(i * divide_up(p.rows, kRows) / grid.down * kRows, p.rows);
  };
  const int64_t first_row = row_of(tile / grid.across);
  const int64_t rows = row_of(tile / grid.across + 1) - first_row;
  const Panels panels(p.columns);
  const int64_t first_panel = tile % grid.across * panels.count / grid.across;
  const int64_t end_panel = (tile % grid.across + 1) * panels.count / grid.across;

  for (int64_t k = 0; k < p.depth; k += kDepth) {
    const int64_t depth = std::min(kDepth, p.depth - k);
    Blocks a{p.a, kRows * p.a.row_stride};
    a.first.values += first_row * p.a.row_stride + k * p.a.column_stride;
    if (end_panel - first_panel >= 4)
      a = compact(a.first, rows, depth, &scratch[kPanelsInGroup * kPanelSize]);
    const int64_t group = p.b.column_stride == 1 ? kPanelsInGroup : 1;
    for (int64_t panel = first_panel; panel < end_panel; panel += group) {
      const int64_t count = std::min(group, end_panel - panel);
      std::array<int64_t, kPanelsInGroup + 1> edges{};
      for (int64_t i = 0; i <= count; ++i) edges[i] = panels.first_column(panel + i);
      const float* packed = scratch.get();
      if (p.packed_b != nullptr) {
        packed = p.packed_b + (k * panels.count + panel * depth) * kColumns;
      } else {
        pack_panels({p.b.values + k * p.b.row_stride, p.b.row_stride, p.b.column_stride}, depth,
                    edges.data(), count, scratch.get());
      }
      for (int64_t i = 0; i < count; ++i) {
        run_panel(p, a, packed + i * depth * kColumns, k, depth, first_row, rows, edges[i],
                  edges[i + 1] - edges[i]);
      }
    }
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(count_tiles);
HWY_EXPORT(run_tile);
HWY_EXPORT(count_packed);
HWY_EXPORT(pack_whole);

int64_t packed_size(int64_t depth, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(count_packed)(depth, columns);
}

void pack(const Matrix& b, int64_t depth, int64_t columns, float* to) {
  HWY_DYNAMIC_DISPATCH(pack_whole)(b, depth, columns, to);
}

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
