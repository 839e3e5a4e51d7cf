// Turns a plane for each channel into a vector of channels for each pixel, and back.
// Read once for each Highway target.
#if defined(TUTTI_INTERLEAVE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_INTERLEAVE_INL_H
#undef TUTTI_INTERLEAVE_INL_H
#else
#define TUTTI_INTERLEAVE_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// The planes of up to kLanes channels, `stride` apart.
template <class Float>
struct Planes {
  Float* values;
  int64_t stride;
  int64_t count;
};

using Quad = std::array<Vector, 4>;

// Transposes the four vectors within each block of four lanes.
HWY_INLINE Quad transposed(const Quad& v) {
  constexpr hn::Repartition<uint64_t, decltype(kD)> kPairs;
  const auto low01 = hn::BitCast(kPairs, hn::InterleaveLower(kD, v[0], v[1]));
  const auto low23 = hn::BitCast(kPairs, hn::InterleaveLower(kD, v[2], v[3]));
  const auto high01 = hn::BitCast(kPairs, hn::InterleaveUpper(kD, v[0], v[1]));
  const auto high23 = hn::BitCast(kPairs, hn::InterleaveUpper(kD, v[2], v[3]));
  return {hn::BitCast(kD, hn::InterleaveLower(kPairs, low01, low23)),
          hn::BitCast(kD, hn::InterleaveUpper(kPairs, low01, low23)),
          hn::BitCast(kD, hn::InterleaveLower(kPairs, high01, high23)),
          hn::BitCast(kD, hn::InterleaveUpper(kPairs, high01, high23))};
}

// Four pixels of every fourth channel from `first`. Missing channels repeat the last.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const Planes<const float>& planes, int64_t first,
                                  int64_t pixel) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, planes.values + std::min(first, planes.count - 1) * planes.stride + pixel);
  } else {
    constexpr hn::Half<D> kHalf;
    return hn::Combine(d, load_blocks(kHalf, planes, first + hn::MaxLanes(kHalf), pixel),
                       load_blocks(kHalf, planes, first, pixel));
  }
}

template <class D>
HWY_INLINE void store_blocks(D d, hn::Vec<D> values, const Planes<float>& planes, int64_t first,
                             int64_t pixel) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    if (first < planes.count) hn::StoreU(values, d, planes.values + first * planes.stride + pixel);
  } else {
    constexpr hn::Half<D> kHalf;
    store_blocks(kHalf, hn::LowerHalf(kHalf, values), planes, first, pixel);
    store_blocks(kHalf, hn::UpperHalf(kHalf, values), planes, first + hn::MaxLanes(kHalf), pixel);
  }
}

// Where a vector is a cache line, whole ones are faster to move than blocks of four.
constexpr bool kHasSquares = kLanes == 16;

// Calls `put(i, column i)` for the square whose rows are `get(i)`.
template <class Get, class Put>
HWY_INLINE void transpose_square(const Get& get, const Put& put) {
  std::array<Vector, kLanes> v;
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kLanes; ++i) v[i] = get(i);
  HWY_UNROLL(4)
  for (int64_t round = 1; round < kLanes; round *= 2) {
    const auto before = v;
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      v[2 * i] = hn::InterleaveWholeLower(kD, before[i], before[i + kLanes / 2]);
      v[2 * i + 1] = hn::InterleaveWholeUpper(kD, before[i], before[i + kLanes / 2]);
    }
  }
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kLanes; ++i) put(i, v[i]);
}

// Writes the planes' first `pixels` as vectors, which are `step` apart.
inline void interleave(const Planes<const float> from, int64_t pixels, float* to,
                       int64_t step = kLanes) {
  if (pixels < 4) {
    for (int64_t i = 0; i < pixels * kLanes; ++i) {
      const int64_t channel = std::min(i % kLanes, from.count - 1);
      to[i / kLanes * step + i % kLanes] = from.values[channel * from.stride + i / kLanes];
    }
    return;
  }
  int64_t next = 0;
  for (; kHasSquares && next + kLanes <= pixels; next += kLanes) {
    transpose_square(
        [&](int64_t i) HWY_ATTR {
          return hn::LoadU(kD, from.values + std::min(i, from.count - 1) * from.stride + next);
        },
        [&](int64_t i, Vector v) HWY_ATTR { hn::StoreU(v, kD, to + (next + i) * step); });
  }
  for (; next < pixels; next += 4) {
    // The last four may overlap those before.
    const int64_t i = std::min(next, pixels - 4);
    const Quad quad = transposed({load_blocks(kD, from, 0, i), load_blocks(kD, from, 1, i),
                                  load_blocks(kD, from, 2, i), load_blocks(kD, from, 3, i)});
    HWY_UNROLL(4)
    for (int64_t j = 0; j < 4; ++j) hn::StoreU(quad[j], kD, to + (i + j) * step);
  }
}

// The inverse.
inline void deinterleave(const float* from, int64_t pixels, const Planes<float> to,
                         int64_t step = kLanes) {
  if (pixels < 4) {
    for (int64_t channel = 0; channel < std::min(to.count, kLanes); ++channel) {
      for (int64_t i = 0; i < pixels; ++i)
        to.values[channel * to.stride + i] = from[i * step + channel];
    }
    return;
  }
  int64_t next = 0;
  for (; kHasSquares && next + kLanes <= pixels; next += kLanes) {
    transpose_square([&](int64_t i) HWY_ATTR { return hn::LoadU(kD, from + (next + i) * step); },
                     [&](int64_t i, Vector v) HWY_ATTR {
                       if (i < to.count) hn::StoreU(v, kD, to.values + i * to.stride + next);
                     });
  }
  for (; next < pixels; next += 4) {
    const int64_t i = std::min(next, pixels - 4);
    const float* first = from + i * step;
    const Quad quad =
        transposed({hn::LoadU(kD, first), hn::LoadU(kD, first + step),
                    hn::LoadU(kD, first + 2 * step), hn::LoadU(kD, first + 3 * step)});
    HWY_UNROLL(4)
    for (int64_t j = 0; j < 4; ++j) store_blocks(kD, quad[j], to, j, i);
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
