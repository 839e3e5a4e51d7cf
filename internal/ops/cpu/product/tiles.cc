#include "tutti/internal/ops/cpu/product/tiles.h"

#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/product/tiles.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/product/block-inl.h"
#include "tutti/internal/ops/cpu/product/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

// A tile's part of a stays in the second cache, and so does its part of a sum that takes several
// passes.
constexpr int64_t kTileRows = kLanes == 16 ? 768 : 288;
constexpr int64_t kTileSums = 1 << 16;
// Panels are packed several at a time, which reads b in longer runs.
constexpr int64_t kPanelsInGroup = kLanes == 16 ? 2 : 8;
constexpr int64_t kPanelSize = kDepth * kColumns;

// Some rows of a panel of b, and the results that they add to: out = start + scale * sums.
struct Pass {
  const float* panel;
  int64_t panel_stride, depth, columns;
  Matrix start;
  float scale;
  float* out;
  int64_t out_stride;
  // The next pass's panel, or null. It comes from memory a little at a time, between the products.
  const float* ahead;
  int64_t ahead_step;
};

// Up to kHeight rows. The start is added last, so that a long sum is rounded at its full size only
// once for each pass.
template <int64_t kHeight, int64_t kUsed, bool kWhole>
HWY_INLINE void multiply_block(const Matrix a, int64_t rows, const Pass& pass) {
  Block<kHeight, kUsed> block;
  const float* sources[kHeight];
  // Missing rows repeat the last, and are not stored.
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kHeight; ++i)
    sources[i] = a.values + (kWhole ? i : std::min(i, rows - 1)) * a.row_stride;
  const float* panel = pass.panel;
  const int64_t depth = pass.depth, panel_stride = pass.panel_stride, ahead_step = pass.ahead_step;
  const auto add_term = [&](int64_t k) TUTTI_INLINED {
    block.add([&](int64_t i) HWY_ATTR { return hn::Set(kD, sources[i][k * a.column_stride]); },
              [&](int64_t v) HWY_ATTR { return hn::LoadU(kD, panel + v * kLanes); });
    panel += panel_stride;
  };
  const float* ahead = pass.ahead;
  HWY_UNROLL(1)
  for (int64_t k = 1; k < depth; k += 2, ahead += ahead_step) {
    __builtin_prefetch(ahead, /*write=*/0, /*locality=*/2);
    add_term(k - 1);
    add_term(k);
  }
  if (depth % 2 == 1) add_term(depth - 1);
  block.for_each([rows, columns = pass.columns, start = pass.start, out = pass.out,
                  stride = pass.out_stride,
                  scale = hn::Set(kD, pass.scale)](int64_t i, int64_t v, Vector sum) TUTTI_INLINED {
    if (!kWhole && i >= rows) return;
    const int64_t left = kWhole || v + 1 < kUsed ? kLanes : columns - v * kLanes;
    const Vector before = load(start.values + i * start.row_stride + v * kLanes, left);
    store(hn::MulAdd(sum, scale, before), out + i * stride + v * kLanes, left);
  });
}

// The same for any number of rows, with kUsed vectors of the panel.
template <int64_t kUsed>
void multiply_rows(const Blocks& blocks, int64_t rows, Pass pass) {
  constexpr int64_t kLine = 16;
  if (pass.ahead != nullptr)
    pass.ahead_step = std::min(divide_up(2 * kColumns, divide_up(rows, kRows)), kLine);
  if (pass.ahead == nullptr) pass.ahead = pass.panel;
  for (Matrix a = blocks.first; rows > 0;
       rows -= kRows, pass.ahead += pass.depth / 2 * pass.ahead_step) {
    // The hardware does not foresee rows that lie far apart.
    for (int64_t i = 0; pass.out_stride >= 256 && pass.depth >= 32 && i < kRows; ++i) {
      for (int64_t j = 0; j <= kUsed * kLanes; j += kLine)
        hwy::Prefetch(pass.out + i * pass.out_stride + std::min(j, kUsed * kLanes - 1));
    }
    const bool whole = rows >= kRows && pass.columns == kUsed * kLanes;
    // A stride that the compiler knows saves an addition for each row.
    if (whole && a.row_stride == 1) {
      multiply_block<kRows, kUsed, true>({a.values, 1, a.column_stride}, kRows, pass);
    } else if (whole && a.column_stride == 1) {
      multiply_block<kRows, kUsed, true>({a.values, a.row_stride, 1}, kRows, pass);
    } else if (rows <= 2) {
      multiply_block<2, kUsed, false>(a, rows, pass);
    } else if (rows <= 4) {
      multiply_block<4, kUsed, false>(a, rows, pass);
    } else {
      multiply_block<kRows, kUsed, false>(a, rows, pass);
    }
    a.values += blocks.block_stride;
    pass.start.values += kRows * pass.start.row_stride;
    pass.out += kRows * pass.out_stride;
  }
}

// A tile's rows, and its panels of b.
struct Extent {
  int64_t first_row, rows, first_panel, end_panel;
};

// The tiles in each direction. Threads get equally many.
struct Grid {
  explicit Grid(const Product& p) : panels(p.columns), down(divide_up(p.rows, kTileRows)) {
    if (p.depth > kDepth)
      across = divide_up(p.columns, std::max<int64_t>(kTileSums * down / p.rows, 512));
    if (p.rows > p.columns && p.rows >= p.threads * 8 * kRows) {
      down = divide_up(down, p.threads) * p.threads;
    } else {
      const int64_t step = p.threads / std::gcd(down, p.threads);
      across = std::min(divide_up(across, step) * step, panels.count);
    }
  }

  Extent extent(const Product& p, int64_t tile) const {
    const auto row_of = [&](int64_t i) {
      return std::min(i * divide_up(p.rows, kRows) / down * kRows, p.rows);
    };
    const int64_t i = tile / across, j = tile % across;
    return {row_of(i), row_of(i + 1) - row_of(i), j * panels.count / across,
            (j + 1) * panels.count / across};
  }

  Panels panels;
  int64_t down;
  int64_t across = 1;
};

// Whether the sums begin with the bias.
bool starts_with_bias(const Epilogue& e) {
  return e.bias != nullptr && !e.accumulate && e.scale == 1;
}

// The tile's results in the columns from `column` on, for b's `depth` rows from `k` on.
void run_pass(const Product& p, const Extent& tile, const Blocks& a, int64_t k, int64_t column,
              Pass pass) {
  constexpr std::array kByVectors{&multiply_rows<1>, &multiply_rows<2>, &multiply_rows<kVectors>};
  HWY_ALIGN static constexpr float kZeros[kColumns] = {};
  const Epilogue& e = p.epilogue;
  pass.scale = e.scale;
  pass.out = p.out + tile.first_row * p.out_stride + column;
  pass.out_stride = p.out_stride;
  pass.start = k > 0 || e.accumulate ? Matrix{pass.out, p.out_stride, 1}
                                     : Matrix{starts_with_bias(e) ? e.bias + column : kZeros, 0, 1};
  kByVectors[(pass.columns - 1) / kLanes](a, tile.rows, pass);
}

void multiply_panels(const Product& p, const Panels& panels, const Extent& tile) {
  thread_local const auto memory =
      hwy::AllocateAligned<float>(kPanelsInGroup * kPanelSize + kTileRows * kDepth);
  float* const scratch = memory.get();
  const bool in_place =
      p.packed_b == nullptr && p.b.column_stride == 1 && (p.b_is_compact || p.b.row_stride <= 64);
  const int64_t group = p.b.column_stride == 1 && !in_place ? kPanelsInGroup : 1;
  for (int64_t k = 0; k < p.depth; k += kDepth) {
    const int64_t depth = std::min(kDepth, p.depth - k);
    Blocks a{p.a, kRows * p.a.row_stride};
    a.first.values += tile.first_row * p.a.row_stride + k * p.a.column_stride;
    if (tile.end_panel - tile.first_panel >= 4)
      a = compact(a.first, tile.rows, depth, scratch + kPanelsInGroup * kPanelSize);
    for (int64_t panel = tile.first_panel; panel < tile.end_panel; panel += group) {
      const int64_t count = std::min(group, tile.end_panel - panel);
      std::array<int64_t, kPanelsInGroup + 1> edges{};
      for (int64_t i = 0; i <= count; ++i) edges[i] = panels.first_column(panel + i);
      Pass pass{};
      pass.depth = depth;
      pass.panel_stride = kColumns;
      if (p.packed_b != nullptr) {
        pass.panel = p.packed_b + (k * panels.count + panel * depth) * kColumns;
        const bool is_last = panel + 1 == tile.end_panel;
        pass.ahead = is_last
                         ? p.packed_b + ((k + depth) * panels.count +
                                         tile.first_panel * std::min(kDepth, p.depth - k - depth)) *
                                            kColumns
                         : pass.panel + depth * kColumns;
      } else if (in_place && edges[1] % kLanes == 0) {
        pass.panel = p.b.values + k * p.b.row_stride + edges[0];
        pass.panel_stride = p.b.row_stride;
      } else {
        pack_panels({p.b.values + k * p.b.row_stride, p.b.row_stride, p.b.column_stride}, depth,
                    edges.data(), count, scratch);
        pass.panel = scratch;
      }
      for (int64_t i = 0; i < count; ++i, pass.panel += depth * kColumns) {
        pass.columns = edges[i + 1] - edges[i];
        run_pass(p, tile, a, k, edges[i], pass);
      }
    }
  }
}

// With so few rows or columns, rearranging b would take longer than using it.
bool suits_dots(const Product& p) {
  return p.packed_b == nullptr && p.a.column_stride == 1 && p.b.row_stride == 1 &&
         (p.rows <= 6 || p.columns <= 2) && p.depth >= 2 * kLanes && p.depth <= (1 << 14);
}

// Each result is the dot product of a row of a and a column of b.
template <int64_t kHeight, int64_t kWidth>
void multiply_dots(const Product& p, const Extent& tile, int64_t begin, int64_t end) {
  const Epilogue& e = p.epilogue;
  const int64_t end_row = tile.first_row + tile.rows;
  for (int64_t column = begin; column < end; column += kWidth) {
    for (int64_t row = tile.first_row; row < end_row; row += kHeight) {
      Block<kHeight, kWidth> block;
      for_vectors(p.depth, [&](int64_t k, int64_t left) HWY_ATTR {
        block.add(
            [&](int64_t i) HWY_ATTR {
              return load(p.a.values + std::min(row + i, end_row - 1) * p.a.row_stride + k, left);
            },
            [&](int64_t j) HWY_ATTR {
              return load(p.b.values + std::min(column + j, end - 1) * p.b.column_stride + k, left);
            });
      });
      block.for_each([&](int64_t i, int64_t j, Vector sum) TUTTI_INLINED {
        if (row + i >= end_row || column + j >= end) return;
        float& out = p.out[(row + i) * p.out_stride + column + j];
        out = e.scale * hn::ReduceSum(kD, sum) +
              (e.accumulate ? out : (starts_with_bias(e) ? e.bias[column + j] : 0));
      });
    }
  }
}

void run_tile(const Product& p, int64_t number) {
  const Grid grid(p);
  const Extent tile = grid.extent(p, number);
  const int64_t begin = grid.panels.first_column(tile.first_panel),
                end = grid.panels.first_column(tile.end_panel);
  if (!suits_dots(p)) {
    multiply_panels(p, grid.panels, tile);
  } else if (p.columns <= 2) {
    multiply_dots<4, 1>(p, tile, begin, end);
  } else {
    multiply_dots<2, 4>(p, tile, begin, end);
  }
  const Epilogue& e = p.epilogue;
  const bool lacks_bias = e.bias != nullptr && !starts_with_bias(e);
  for (int64_t row = 0; row < tile.rows && (lacks_bias || e.activation != Activation::kNone);
       ++row) {
    float* out = p.out + (tile.first_row + row) * p.out_stride;
    for (int64_t j = begin; lacks_bias && j < end; j += kLanes)
      add_to(hn::Mul(load(e.bias + j, end - j), hn::Set(kD, e.scale)), out + j, end - j);
    activate(e.activation, out + begin, end - begin, out + begin);
  }
}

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

void copy_whole(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  copy_rows(from, rows, columns, to, stride);
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(count_tiles);
HWY_EXPORT(run_tile);
HWY_EXPORT(count_packed);
HWY_EXPORT(pack_whole);
HWY_EXPORT(copy_whole);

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

void copy_matrix(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(copy_whole)(from, rows, columns, to, stride);
}

}  // namespace tutti::ops::cpu
#endif
