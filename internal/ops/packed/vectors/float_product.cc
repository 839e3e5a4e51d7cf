#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#include "tutti/internal/ops/packed/vectors/panel_product.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/packed/vectors/float_product.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/packed/vectors/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

// The sums of a band of rows and a strip of columns fill most of the registers.
constexpr int64_t kBand = kLanes == 16 ? 12 : 6;
constexpr int64_t kStrip = 2 * kLanes;
constexpr int64_t kPanel = 64;
// A strip of this depth stays in the first cache, and that of kBandsAtOnce bands in the second.
constexpr int64_t kBlock = 4096 / kStrip;
constexpr int64_t kBandsAtOnce = 40;
// A cache line. A band's rows take turns in runs of this length, so it is read in order.
constexpr int64_t kRun = 16;

int64_t padded(int64_t depth) { return divide_up(depth, kRun) * kRun; }

// A panel is [blocks, strips, block's depth, kStrip].
int64_t panel_size(int64_t depth) { return padded(depth) * kPanel * int64_t{sizeof(float)}; }

void copy_panel(const float* weights, int64_t columns, int64_t depth, std::byte* panel) {
  if (columns < kPanel || depth % kRun != 0) std::memset(panel, 0, panel_size(depth));
  for (int64_t k = 0; k < depth; k += kBlock) {
    const int64_t count = std::min(kBlock, depth - k);
    for (int64_t j = 0; j < columns; ++j) {
      float* to = reinterpret_cast<float*>(panel) + k * kPanel +
                  j / kStrip * kStrip * padded(count) + j % kStrip;
      HWY_UNROLL(8)
      for (int64_t i = 0; i < count; ++i) to[i * kStrip] = weights[j * depth + k + i];
    }
  }
}

// The input is [blocks, bands, runs, kBand, kRun].
int64_t input_size(int64_t rows, int64_t depth) {
  return divide_up(rows, kBand) * kBand * padded(depth) * int64_t{sizeof(float)};
}

int64_t band_offset(int64_t rows, int64_t depth, int64_t k, int64_t band) {
  return (k * divide_up(rows, kBand) + band * padded(std::min(kBlock, depth - k))) * kBand;
}

void copy_row(const float* values, int64_t row, int64_t rows, int64_t depth, std::byte* input) {
  for (int64_t k = 0; k < depth; k += kBlock) {
    float* to = reinterpret_cast<float*>(input) + band_offset(rows, depth, k, row / kBand) +
                row % kBand * kRun;
    for (int64_t run = k; run < std::min(k + kBlock, depth); run += kRun, to += kBand * kRun) {
      for (int64_t i = 0; i < kRun; i += kLanes) {
        const int64_t left = depth - run - i;
        hn::Store(left > 0 ? load(values + run + i, left) : hn::Zero(kD), kD, to + i);
      }
    }
  }
}

// The weights that are needed next come from memory a few lines at a time, between the products.
struct Ahead {
  const float* next;
  int64_t step;
};

// totals [height, kPanel] += a band times a strip, for a height of at most kHeight.
template <int64_t kHeight>
HWY_INLINE void add_band(int64_t height, const float* band, const float* strip, int64_t depth,
                         float* totals, Ahead& ahead) {
  if constexpr (kHeight > 1) {
    if (height < kHeight) return add_band<kHeight - 1>(height, band, strip, depth, totals, ahead);
  }
  Vector sums[kHeight][2];
  HWY_UNROLL(12)
  for (int64_t i = 0; i < kHeight; ++i) sums[i][0] = sums[i][1] = hn::Zero(kD);
  for (int64_t k = 0; k < depth; k += kRun, band += kBand * kRun) {
    HWY_UNROLL(1)
    for (int64_t quarter = 0; quarter < kRun; quarter += 4, ahead.next += ahead.step) {
      hwy::Prefetch(ahead.next);
      HWY_UNROLL(4)
      for (int64_t step = quarter; step < quarter + 4; ++step, strip += kStrip) {
        const Vector low = hn::Load(kD, strip), high = hn::Load(kD, strip + kLanes);
        HWY_UNROLL(12)
        for (int64_t i = 0; i < kHeight; ++i) {
          const Vector factor = hn::Set(kD, band[i * kRun + step]);
          sums[i][0] = hn::MulAdd(factor, low, sums[i][0]);
          sums[i][1] = hn::MulAdd(factor, high, sums[i][1]);
        }
      }
    }
  }
  HWY_UNROLL(12)
  for (int64_t i = 0; i < kHeight; ++i) {
    add_to(sums[i][0], totals + i * kPanel, kLanes);
    add_to(sums[i][1], totals + i * kPanel + kLanes, kLanes);
  }
}

void multiply_floats(const std::byte* input, int64_t rows, const std::byte* panel, int64_t columns,
                     int64_t depth, const Epilogue epilogue) {
  thread_local const auto scratch = hwy::AllocateAligned<float>(kBandsAtOnce * kBand * kPanel);
  float* totals = scratch.get();
  const int64_t bands = divide_up(rows, kBand), parts = divide_up(bands, kBandsAtOnce);
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = part * bands / parts, end = (part + 1) * bands / parts;
    std::fill_n(totals, (end - first) * kBand * kPanel, 0.0F);
    for (int64_t k = 0; k < depth; k += kBlock) {
      const int64_t count = padded(std::min(kBlock, depth - k));
      for (int64_t j = 0; j < columns; j += kStrip) {
        const float* strip = reinterpret_cast<const float*>(panel) + k * kPanel + j * count;
        Ahead ahead{strip + count * kStrip, divide_up(4 * kStrip, end - first)};
        for (int64_t band = first; band < end; ++band) {
          add_band<kBand>(rows - band * kBand,
                          reinterpret_cast<const float*>(input) + band_offset(rows, depth, k, band),
                          strip, count, totals + (band - first) * kBand * kPanel + j, ahead);
        }
      }
    }
    for (int64_t row = first * kBand; row < std::min(end * kBand, rows); ++row) {
      finish(epilogue, totals + (row - first * kBand) * kPanel, row, columns);
    }
  }
}

}  // namespace

PanelProduct float_functions() {
  return {kPanel, panel_size, copy_panel, input_size, copy_row, multiply_floats};
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(float_functions);

PanelProduct float_product() { return HWY_DYNAMIC_DISPATCH(float_functions)(); }

}  // namespace tutti::ops::cpu
#endif
