// Moves a dense convolution's tiles and weights between tensors and the forms that its loops read.
// Read once for each Highway target.
#if defined(TUTTI_STAGING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_STAGING_INL_H
#undef TUTTI_STAGING_INL_H
#else
#define TUTTI_STAGING_INL_H
#endif

#include <algorithm>
#include <vector>

#include "tutti/internal/ops/cpu/convolution/tiling.h"
#include "tutti/internal/ops/cpu/scratch.h"
#include "tutti/internal/ops/cpu/vectors/interleave-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// A row of sums or of weights has a panel of so many of the target's channels.
constexpr int64_t kPanel = 2 * kLanes;

// Between the planes of a panel's channels and its rows.
inline void to_rows(const Planes<const float>& from, int64_t count, float* rows) {
  for (int64_t k = 0; k < std::min(from.count, kPanel); k += kLanes) {
    interleave({from.values + k * from.stride, from.stride, from.count - k}, count, rows + k,
               kPanel);
  }
}

inline void to_planes(const float* rows, int64_t count, const Planes<float>& to) {
  for (int64_t k = 0; k < std::min(to.count, kPanel); k += kLanes)
    deinterleave(rows + k, count, {to.values + k * to.stride, to.stride, to.count - k}, kPanel);
}

// `count` pixels from [pixels, channels] to the channels' planes.
inline void spread_pixels(const float* from, int64_t count, const Planes<float>& to) {
  if (to.count < kLanes) {
    for (int64_t c = 0; c < to.count; ++c) {
      for (int64_t i = 0; i < count; ++i) to.values[c * to.stride + i] = from[i * to.count + c];
    }
    return;
  }
  for (int64_t next = 0; next < to.count; next += kLanes) {
    const int64_t c = std::min(next, to.count - kLanes);
    deinterleave(from + c, count, {to.values + c * to.stride, to.stride, kLanes}, to.count);
  }
}

// A thread's copy of a tile's source.
class Source {
 public:
  explicit Source(const Tiling& tiling) : t_(tiling), planes_(t_.channels * t_.plane + 4 * kLanes) {
    planes_.zero();
  }

  const float* get() const { return planes_.get(); }

  void read(const Tile& tile, const float* x) {
    const auto& [z, y, across] = t_.walks;
    const int64_t start = tile.begin[2] * across.read_step + across.first, width = across.box();
    const int64_t left = std::clamp<int64_t>(-start, 0, width);
    const int64_t count = std::clamp<int64_t>(across.reads - start, left, width) - left;
    // What the last tile left in the padding must go.
    if ((left > left_ || left + count < right_) && right_ > 0) planes_.zero();
    left_ = left;
    right_ = left + count;
    rows_.clear();
    for (int64_t image = tile.first_image; image < tile.first_image + tile.images; ++image) {
      for (int64_t k = 0, slice = tile.begin[0] * z.read_step + z.first; k < z.box();
           ++k, ++slice) {
        for (int64_t j = 0, row = tile.begin[1] * y.read_step + y.first; j < y.box(); ++j, ++row) {
          const bool inside =
              slice >= 0 && slice < z.reads && row >= 0 && row < y.reads && count > 0;
          const int64_t pixel = (slice * y.reads + row) * across.reads + start + left;
          rows_.push_back(inside ? x + image * t_.reads * t_.channels +
                                       pixel * (t_.shape.channels_last ? t_.channels : 1)
                                 : nullptr);
        }
      }
    }
    const bool spreads = t_.shape.channels_last && t_.channels > 1;
    for (int64_t c = 0, shift = 0; c < t_.channels; ++c, shift += t_.reads) {
      float* to = planes_.get() + c * t_.plane + left;
      for (const float* row : rows_) {
        // A last vector spills zeros, on padding or on rows that are still to come.
        if (row == nullptr) {
          for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(hn::Zero(kD), kD, to + i);
        } else if (!spreads) {
          for_vectors(count, [=](int64_t i, int64_t rest)
                                 HWY_ATTR { hn::StoreU(load(row + shift + i, rest), kD, to + i); });
        }
        to += width;
      }
    }
    for (int64_t i = 0; spreads && i < std::ssize(rows_); ++i) {
      if (rows_[i] != nullptr)
        spread_pixels(rows_[i], count, {planes_.get() + i * width + left, t_.plane, t_.channels});
    }
  }

 private:
  const Tiling& t_;
  Scratch planes_;
  // Null in the padding.
  std::vector<const float*> rows_;
  // The columns that the last tile wrote.
  int64_t left_ = 0, right_ = 0;
};

// Between a tile's rows of sums and the target's channels from `k` on.
inline void write_sums(const Tiling& t, const Tile& tile, int64_t k, const float* sums, float* y) {
  const int64_t left = t.out_channels - k;
  t.for_runs(tile, [&](int64_t image, int64_t pixel, int64_t row, int64_t count) HWY_ATTR {
    if (!t.shape.channels_last)
      return to_planes(sums + row * kPanel, count,
                       {y + (image * t.out_channels + k) * t.writes + pixel, t.writes, left});
    float* to = y + (image * t.writes + pixel) * t.out_channels + k;
    for (int64_t i = row; i < row + count; ++i, to += t.out_channels) {
      for (int64_t j = 0; j < std::min(left, kPanel); j += kLanes)
        store(hn::Load(kD, sums + i * kPanel + j), to + j, left - j);
    }
  });
}

inline void read_sums(const Tiling& t, const Tile& tile, int64_t k, const float* y, float* sums) {
  const int64_t left = t.out_channels - k;
  t.for_runs(tile, [&](int64_t image, int64_t pixel, int64_t row, int64_t count) HWY_ATTR {
    if (!t.shape.channels_last)
      return to_rows({y + (image * t.out_channels + k) * t.writes + pixel, t.writes, left}, count,
                     sums + row * kPanel);
    const float* from = y + (image * t.writes + pixel) * t.out_channels + k;
    for (int64_t i = row; i < row + count; ++i, from += t.out_channels) {
      for (int64_t j = 0; j < std::min(left, kPanel); j += kLanes)
        hn::Store(load(from + j, left - j), kD, sums + i * kPanel + j);
    }
  });
}

// The panel of the target's channels from `k` on gets a row for each of Tiling::terms.
inline void pack_weights(const Tiling& t, const float* weight, int64_t k, float* panel) {
  const int64_t taps = t.shape.taps(), depth = t.channels * taps, left = t.out_channels - k;
  if (!t.transposed) return to_rows({weight + k * depth, depth, left}, depth, panel);
  const Scratch rows(taps * kPanel);
  for (int64_t c = 0; c < t.channels; ++c) {
    const Planes<const float> from{weight + (c * t.out_channels + k) * taps, taps, left};
    to_rows(from, taps, t.phases.size() == 1 ? panel + c * taps * kPanel : rows.get());
    if (t.phases.size() == 1) continue;
    for (const Phase& phase : t.phases) {
      float* to = panel + (phase.first_term + c * std::ssize(phase.taps)) * kPanel;
      for (const int64_t tap : phase.taps) to = std::copy_n(rows.get() + tap * kPanel, kPanel, to);
    }
  }
}

// The reverse, for a gradient, which has one phase.
inline void unpack_weights(const Tiling& t, const float* panel, int64_t k, float* weight) {
  const int64_t taps = t.shape.taps(), depth = t.channels * taps, left = t.out_channels - k;
  if (!t.transposed) return to_planes(panel, depth, {weight + k * depth, depth, left});
  for (int64_t c = 0; c < t.channels; ++c)
    to_planes(panel + c * taps * kPanel, taps,
              {weight + (c * t.out_channels + k) * taps, taps, left});
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
