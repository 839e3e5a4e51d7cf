// Rearranges the factors of a product for its inner loop. Read once for each Highway target.
#if defined(TUTTI_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_PACKING_INL_H
#undef TUTTI_PACKING_INL_H
#else
#define TUTTI_PACKING_INL_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>

#include "tutti/internal/ops/cpu/product/block-inl.h"
#include "tutti/internal/ops/cpu/product/tiles.h"
#include "tutti/internal/ops/cpu/vectors/interleave-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// A panel of b, [kDepth, kColumns], stays in the first cache.
constexpr int64_t kColumns = kVectors * kLanes;
constexpr int64_t kDepth = kLanes == 16 ? 144 : 256;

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

// As copy_matrix, up to whole vectors.
inline void copy_rows(const Matrix& from, int64_t rows, int64_t columns, float* to,
                      int64_t stride) {
  if (from.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; j += kLanes)
        hn::StoreU(load(from.values + i * from.row_stride + j, columns - j), kD,
                   to + i * stride + j);
    }
  } else if (from.row_stride == 1) {
    for (int64_t j = 0; j < columns; j += kLanes)
      interleave({from.values + j * from.column_stride, from.column_stride, columns - j}, rows,
                 to + j, stride);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < divide_up(columns, kLanes) * kLanes; ++j)
        to[i * stride + j] =
            j < columns ? from.values[i * from.row_stride + j * from.column_stride] : 0;
    }
  }
}

// Packs `count` panels of b's first `depth` rows. Panel i has the columns from edges[i].
inline void pack_panels(const Matrix& b, int64_t depth, const int64_t* edges, int64_t count,
                        float* to) {
  if (b.column_stride != 1) {
    for (int64_t i = 0; i < count; ++i) {
      copy_rows({b.values + edges[i] * b.column_stride, b.row_stride, b.column_stride}, depth,
                edges[i + 1] - edges[i], to + i * depth * kColumns, kColumns);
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
inline Blocks compact(const Matrix& a, int64_t rows, int64_t depth, float* to) {
  if (a.column_stride == 1 && a.row_stride > 2 * kDepth) {
    copy_rows(a, rows, depth, to, kDepth);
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

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
