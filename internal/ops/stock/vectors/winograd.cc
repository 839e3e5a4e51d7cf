#include "tutti/internal/ops/stock/vectors/winograd.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#include "tutti/internal/ops/cpu/vectors/product_tiles.h"
#include "tutti/internal/ops/stock/vectors/scratch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/stock/vectors/winograd.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/stock/vectors/interleave-inl.h"
#include "tutti/internal/ops/stock/vectors/winograd_transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPoints = 36;

// One matrix [rows, channels] for each of a tile's points.
struct Points {
  Points(int64_t rows, int64_t channels)
      : width(divide_up(channels, kLanes) * kLanes),
        // An odd number of cache lines, so that the matrices do not meet in one set of the cache.
        stride((divide_up(rows * width, 16) | 1) * 16),
        memory(kPoints * stride) {}

  float* matrix(int64_t point) const { return memory.get() + point * stride; }
  Square square(int64_t row, int64_t channel) const {
    return {memory.get() + row * width + channel, 6 * stride, stride};
  }

  int64_t width, stride;
  Scratch memory;
};

// A strip is one image's row of tiles. A block of strips goes through the products together.
struct Tiling {
  Tiling(const Sliding& shape, int64_t threads)
      : down(divide_up(shape.rows.outputs(), 4)),
        across(divide_up(shape.columns.outputs(), 4)),
        strips(shape.images * down) {
    // Each block reads all the weights, and should itself stay in the cache.
    const int64_t tiles = std::clamp<int64_t>(shape.channels * shape.out_channels / 64, 48, 144);
    const int64_t most = divide_up(tiles, across);
    parts = std::min(threads, divide_up(strips * across, 24));
    strips_in_block = divide_up(strips, divide_up(strips, most * parts) * parts);
    blocks = divide_up(strips, strips_in_block);
    parts = std::min(parts, blocks);
  }

  int64_t first_strip(int64_t block) const { return std::min(block * strips_in_block, strips); }
  int64_t first_block(int64_t part) const { return part * blocks / parts; }

  int64_t down, across, strips, parts, strips_in_block, blocks;
};

// A strip's pixels, [rows, columns, channels], with zeros outside the image.
class Strip {
 public:
  Strip(const Tiling& tiling, int64_t rows, int64_t channels, Axis down, Axis across)
      : tiling_(tiling),
        rows_(rows),
        channels_(channels),
        down_(down),
        across_(across),
        pixel_(divide_up(channels, kLanes) * kLanes),
        row_((4 * tiling.across + 2) * pixel_),
        memory_(rows * row_) {
    memory_.zero();
  }

  void read(const float* images, int64_t strip) const {
    for (int64_t i = 0; i < rows_; ++i) {
      float* row = memory_.get() + i * row_;
      const int64_t first = offset(strip, i);
      if (first < 0) std::fill_n(row, row_, 0.0F);
      for (int64_t c = 0; c < channels_ && first >= 0; c += kLanes) {
        interleave({images + first + c * plane(), plane(), channels_ - c}, across_.inputs,
                   row + across_.padding * pixel_ + c, pixel_);
      }
    }
  }

  void write(float* images, int64_t strip) const {
    for (int64_t c = 0; c < channels_; c += kLanes) {
      for (int64_t i = 0; i < rows_ && offset(strip, i) >= 0; ++i) {
        deinterleave(memory_.get() + i * row_ + c, across_.inputs,
                     {images + offset(strip, i) + c * plane(), plane(), channels_ - c}, pixel_);
      }
    }
  }

  // Calls `visit(the tile's pixels, the tile's place among the points)` for each vector of
  // channels.
  template <class Visit>
  HWY_INLINE void for_tiles(const Points& points, int64_t strip_in_block,
                            const Visit& visit) const {
    for (int64_t tile = 0; tile < tiling_.across; ++tile) {
      for (int64_t c = 0; c < channels_; c += kLanes) {
        visit(Square{memory_.get() + 4 * tile * pixel_ + c, row_, pixel_},
              points.square(strip_in_block * tiling_.across + tile, c), c);
      }
    }
  }

 private:
  int64_t plane() const { return down_.inputs * across_.inputs; }
  // Of the strip's row in the first channel, or -1 if it is outside the image.
  int64_t offset(int64_t strip, int64_t row) const {
    const int64_t y = strip % tiling_.down * 4 + row - down_.padding;
    if (y < 0 || y >= down_.inputs) return -1;
    return strip / tiling_.down * channels_ * plane() + y * across_.inputs;
  }

  const Tiling& tiling_;
  int64_t rows_, channels_;
  Axis down_, across_;
  int64_t pixel_, row_;
  Scratch memory_;
};

Strip input_strip(const Sliding& s, const Tiling& tiling) {
  return {tiling, 6, s.channels, s.rows, s.columns};
}

Strip output_strip(const Sliding& s, const Tiling& tiling) {
  return {tiling, 4, s.out_channels, {s.rows.outputs()}, {s.columns.outputs()}};
}

void transform_inputs(const Strip& strip, const float* x, int64_t first, int64_t end,
                      const Points& points) {
  for (int64_t i = first; i < end; ++i) {
    strip.read(x, i);
    strip.for_tiles(points, i - first, [](Square pixels, Square tile, int64_t) HWY_ATTR {
      transform<6, 6, from_inputs>(pixels, tile);
    });
  }
}

void transform_weights(const Sliding& s, const float* weight, bool reversed, const Points& points) {
  const int64_t in_stride = reversed ? 9 * s.out_channels : 9;
  const int64_t out_stride = reversed ? 9 : 9 * s.channels;
  for_ranges(s.channels, kPoints * s.out_channels, [&](int64_t begin, int64_t end) HWY_ATTR {
    HWY_ALIGN float taps[9 * kLanes];
    const Square square = reversed ? Square{taps + 8 * kLanes, -3 * kLanes, -kLanes}
                                   : Square{taps, 3 * kLanes, kLanes};
    for (int64_t c = begin; c < end; ++c) {
      for (int64_t k = 0; k < s.out_channels; k += kLanes) {
        interleave({weight + c * in_stride + k * out_stride, out_stride, s.out_channels - k}, 9,
                   taps);
        transform<3, 6, from_taps>(square, points.square(c, k));
      }
    }
  });
}

// Whether a square's corners are finite. Between them they depend on every point of the tile.
HWY_INLINE bool is_finite(const Square& square, int64_t last) {
  const float* bottom = square.values + last * square.row_stride;
  const auto ends = [&](const float* row) HWY_ATTR {
    return hn::Add(hn::Load(kD, row), hn::Load(kD, row + last * square.column_stride));
  };
  return hn::AllTrue(kD, hn::IsFinite(hn::Add(ends(square.values), ends(bottom))));
}

bool convolve(const Sliding& s, const float* x, const float* weight, bool reversed,
              const float* bias, float* y, int64_t threads) {
  const Tiling tiling(s, threads);
  const Points weights(s.channels, s.out_channels);
  transform_weights(s, weight, reversed, weights);
  std::atomic<bool> finite = true;
  std::atomic<int64_t> next = 0;
  on_threads(tiling.parts, [&]() HWY_ATTR {
    const Strip in = input_strip(s, tiling), out = output_strip(s, tiling);
    const Points inputs(tiling.strips_in_block * tiling.across, s.channels);
    const Points outputs(tiling.strips_in_block * tiling.across, s.out_channels);
    const auto finish = [&](Square pixels, Square tile, int64_t k) HWY_ATTR {
      transform<6, 4, to_outputs>(tile, pixels);
      if (!is_finite(pixels, 3)) finite = false;
      for (int64_t i = 0; bias != nullptr && i < 16; ++i) {
        add_to(load(bias + k, s.out_channels - k),
               pixels.values + i / 4 * pixels.row_stride + i % 4 * pixels.column_stride, kLanes);
      }
    };
    for (int64_t block = next++; block < tiling.blocks; block = next++) {
      const int64_t first = tiling.first_strip(block), end = tiling.first_strip(block + 1);
      transform_inputs(in, x, first, end, inputs);
      for (int64_t point = 0; point < kPoints; ++point) {
        multiply({.rows = (end - first) * tiling.across,
                  .columns = outputs.width,
                  .depth = s.channels,
                  .a = {inputs.matrix(point), inputs.width, 1},
                  .b = {weights.matrix(point), weights.width, 1},
                  .out = outputs.matrix(point)});
      }
      for (int64_t i = first; i < end; ++i) {
        out.for_tiles(outputs, i - first, finish);
        out.write(y, i);
      }
    }
  });
  return finite;
}

// The gradient of the transformed weights, from the blocks of one part.
void sum_part(const Sliding& s, const Tiling& tiling, int64_t part, const float* x, const float* dy,
              const Points& sums) {
  const Strip in = input_strip(s, tiling), out = output_strip(s, tiling);
  const Points inputs(tiling.strips_in_block * tiling.across, s.channels);
  const Points outputs(tiling.strips_in_block * tiling.across, s.out_channels);
  for (int64_t block = tiling.first_block(part); block < tiling.first_block(part + 1); ++block) {
    const int64_t first = tiling.first_strip(block), end = tiling.first_strip(block + 1);
    transform_inputs(in, x, first, end, inputs);
    for (int64_t i = first; i < end; ++i) {
      out.read(dy, i);
      out.for_tiles(outputs, i - first, [](Square pixels, Square tile, int64_t) HWY_ATTR {
        transform<4, 6, from_outputs>(pixels, tile);
      });
    }
    for (int64_t point = 0; point < kPoints; ++point) {
      multiply({.rows = s.channels,
                .columns = outputs.width,
                .depth = (end - first) * tiling.across,
                .a = {inputs.matrix(point), 1, inputs.width},
                .b = {outputs.matrix(point), outputs.width, 1},
                .out = sums.matrix(point),
                .accumulate = block > tiling.first_block(part)});
    }
  }
}

bool weight_gradient(const Sliding& s, const float* x, const float* dy, float* dweight,
                     int64_t threads) {
  const Tiling tiling(s, threads);
  std::vector<Points> sums;
  for (int64_t part = 0; part < tiling.parts; ++part) sums.emplace_back(s.channels, s.out_channels);
  for_each_part(tiling.parts, [&](int64_t part) { sum_part(s, tiling, part, x, dy, sums[part]); });
  std::atomic<bool> finite = true;
  for_ranges(s.channels, kPoints * s.out_channels, [&](int64_t begin, int64_t end) HWY_ATTR {
    HWY_ALIGN float taps[9 * kLanes], more[9 * kLanes];
    for (int64_t c = begin; c < end; ++c) {
      for (int64_t k = 0; k < s.out_channels; k += kLanes) {
        transform<6, 3, to_taps>(sums[0].square(c, k), {taps, 3 * kLanes, kLanes});
        for (int64_t part = 1; part < tiling.parts; ++part) {
          transform<6, 3, to_taps>(sums[part].square(c, k), {more, 3 * kLanes, kLanes});
          for (int64_t i = 0; i < 9 * kLanes; i += kLanes)
            add_to(hn::Load(kD, more + i), taps + i, kLanes);
        }
        if (!is_finite({taps, 3 * kLanes, kLanes}, 2)) finite = false;
        deinterleave(taps, 9,
                     {dweight + (k * s.channels + c) * 9, 9 * s.channels, s.out_channels - k});
      }
    }
  });
  return finite;
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(convolve);
HWY_EXPORT(weight_gradient);

bool winograd(const Sliding& shape, const float* x, const float* weight, bool reversed,
              const float* bias, float* y, int64_t threads) {
  return HWY_DYNAMIC_DISPATCH(convolve)(shape, x, weight, reversed, bias, y, threads);
}

bool winograd_weight_gradient(const Sliding& shape, const float* x, const float* dy, float* dweight,
                              int64_t threads) {
  return HWY_DYNAMIC_DISPATCH(weight_gradient)(shape, x, dy, dweight, threads);
}

}  // namespace tutti::ops::cpu
#endif
