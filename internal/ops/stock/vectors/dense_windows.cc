#include "tutti/internal/ops/stock/vectors/dense_windows.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <vector>

#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#include "tutti/internal/ops/stock/vectors/scratch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/stock/vectors/dense_windows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/stock/vectors/interleave-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

// A block of sums stays in registers. Its columns are a panel of output channels.
constexpr int64_t kRows = kLanes == 16 ? 8 : 6;
constexpr int64_t kColumns = 2 * kLanes;
// So many rows of a panel stay in the first cache.
constexpr int64_t kRun = kLanes == 16 ? 128 : 256;
constexpr int64_t kTilePixels = 256;

using Places = std::span<const int32_t>;

// The floats in so many rows of sums, with room for whole blocks.
constexpr int64_t size_of_sums(int64_t rows) { return divide_up(rows, kRows) * kRows * kColumns; }

template <int64_t kVectors>
HWY_NOINLINE void add_run(const float* planes, Places outer, Places inner, const float* panel,
                          float* out) {
  for (int64_t first = 0; first < std::ssize(outer); first += kRows, out += kRows * kColumns) {
    Vector sums[kRows][kVectors];
    const float* sources[kRows];
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kRows; ++i) {
      sources[i] = planes + outer[std::min<int64_t>(first + i, std::ssize(outer) - 1)];
      // Otherwise the compiler adds the two offsets anew for each term.
      asm("" : "+r"(sources[i]));
      for (Vector& sum : sums[i]) sum = hn::Zero(kD);
    }
    const float* factors = panel;
    HWY_UNROLL(2)
    for (const int64_t offset : inner) {
      HWY_UNROLL(8)
      for (int64_t i = 0; i < kRows; ++i) {
        const Vector value = hn::Set(kD, sources[i][offset]);
        for (int64_t v = 0; v < kVectors; ++v)
          sums[i][v] = hn::MulAdd(value, hn::Load(kD, factors + v * kLanes), sums[i][v]);
      }
      factors += kColumns;
    }
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kRows; ++i) {
      for (int64_t v = 0; v < kVectors; ++v)
        add_to(sums[i][v], out + i * kColumns + v * kLanes, kLanes);
    }
  }
}

// out[i] += the sum over j of planes[outer[i] + inner[j]] * panel[j], for the first `columns` of
// each row. With pixels outside and taps inside it convolves; the other way round it gives the
// taps' gradients.
void add_products(const float* planes, Places outer, Places inner, const float* panel,
                  int64_t columns, float* out) {
  const int64_t terms = std::ssize(inner), run = divide_up(terms, divide_up(terms, kRun));
  const auto add = columns > kLanes ? add_run<2> : add_run<1>;
  for (int64_t j = 0; j < terms; j += run)
    add(planes, outer, inner.subspan(j, std::min(run, terms - j)), panel + j * kColumns, out);
}

// Between the planes of a panel's channels and its rows.
void to_rows(const Planes<const float>& from, int64_t count, float* rows) {
  for (int64_t k = 0; k < std::min(from.count, kColumns); k += kLanes) {
    interleave({from.values + k * from.stride, from.stride, from.count - k}, count, rows + k,
               kColumns);
  }
}

void to_planes(const float* rows, int64_t count, const Planes<float>& to) {
  for (int64_t k = 0; k < std::min(to.count, kColumns); k += kLanes)
    deinterleave(rows + k, count, {to.values + k * to.stride, to.stride, to.count - k}, kColumns);
}

// Some whole images, or some rows of one image's outputs.
struct Tile {
  int64_t first_image, images, first_row;
  // In each of its images.
  int64_t first_output, outputs;
  Places corners;
};

// A tile's padded inputs are [channels, images, height, width].
struct Tiling {
  Tiling(const Sliding& shape, int64_t threads)
      : s(shape),
        bands(divide_up(s.rows.outputs(), divide_up(kTilePixels, s.columns.outputs()))),
        rows(divide_up(s.rows.outputs(), bands)),
        images(std::clamp<int64_t>(kTilePixels / s.outputs(), 1, s.images)),
        tiles(divide_up(s.images, images) * bands),
        panels(divide_up(s.out_channels, kColumns)),
        slices(std::min(panels, divide_up(threads, tiles))),
        height((rows - 1) * s.rows.stride + s.rows.reach() + 1),
        width(s.columns.padded()),
        // An odd number of cache lines, so that the channels do not meet in one set of the cache.
        plane((divide_up(images * height * width + kLanes, 16) | 1) * 16),
        corners(grid({images, height * width}, {rows, s.rows.stride * width},
                     {s.columns.outputs(), s.columns.stride})),
        taps(grid({s.channels, plane}, {s.rows.taps, s.rows.dilation * width},
                  {s.columns.taps, s.columns.dilation})) {}

  struct Steps {
    int64_t count, stride;
  };
  static std::vector<int32_t> grid(Steps a, Steps b, Steps c) {
    std::vector<int32_t> places;
    places.reserve(a.count * b.count * c.count);
    for (int64_t i = 0; i < a.count; ++i) {
      for (int64_t j = 0; j < b.count; ++j) {
        for (int64_t k = 0; k < c.count; ++k)
          places.push_back(static_cast<int32_t>(i * a.stride + j * b.stride + k * c.stride));
      }
    }
    return places;
  }

  Tile tile(int64_t number) const {
    const int64_t image = number / bands * images, count = std::min(images, s.images - image);
    const int64_t row = number % bands * rows, columns = s.columns.outputs();
    const int64_t outputs = std::min(rows, s.rows.outputs() - row) * columns;
    return {image, count, row, row * columns, outputs, Places(corners).first(count * outputs)};
  }

  // `planes` must have started as zeros.
  void read(const Tile& tile, const float* x, float* planes) const {
    const int64_t top = tile.first_row * s.rows.stride - s.rows.padding, columns = s.columns.inputs;
    for (int64_t c = 0; c < s.channels; ++c) {
      float* to = planes + c * plane + s.columns.padding;
      for (int64_t image = tile.first_image; image < tile.first_image + tile.images; ++image) {
        const float* from = x + (image * s.channels + c) * s.inputs();
        for (int64_t y = top; y < top + height; ++y, to += width) {
          const bool inside = y >= 0 && y < s.rows.inputs;
          // A last vector spills zeros, on padding or on rows that are still to come.
          for (int64_t i = 0; i < columns; i += kLanes) {
            hn::StoreU(inside ? load(from + y * columns + i, columns - i) : hn::Zero(kD), kD,
                       to + i);
          }
        }
      }
    }
  }

  // The planes of the channels from `k` on, in one of the tile's images.
  template <class Float>
  Planes<Float> outputs_of(const Tile& tile, int64_t image, int64_t k, Float* y) const {
    return {y + ((tile.first_image + image) * s.out_channels + k) * s.outputs() + tile.first_output,
            s.outputs(), s.out_channels - k};
  }

  const Sliding& s;
  // `slices` is how many threads share a tile's panels.
  int64_t bands, rows, images, tiles, panels, slices, height, width, plane;
  // Of the windows, and from there of their taps.
  std::vector<int32_t> corners, taps;
};

// Each panel gets [channels * taps, kColumns].
void pack_weights(const Tiling& t, const float* weight, bool reversed, float* panels) {
  const Sliding& s = t.s;
  const int64_t taps = s.taps(), depth = s.channels * taps;
  for_ranges(t.panels, depth * kColumns, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t k = begin * kColumns; k < end * kColumns; k += kColumns) {
      if (!reversed)
        to_rows({weight + k * depth, depth, s.out_channels - k}, depth, panels + k * depth);
      for (int64_t c = 0; reversed && c < s.channels; ++c) {
        to_rows({weight + (c * s.out_channels + k) * taps, taps, s.out_channels - k}, taps,
                panels + k * depth + c * taps * kColumns);
      }
    }
  });
}

void convolve(const Sliding& s, const float* x, const float* weight, bool reversed,
              const float* bias, float* y, int64_t threads) {
  Tiling t(s, threads);
  for (auto taps = t.taps.begin(); reversed && taps != t.taps.end(); taps += s.taps())
    std::reverse(taps, taps + s.taps());
  const int64_t depth = std::ssize(t.taps);
  const Scratch weights(t.panels * depth * kColumns);
  pack_weights(t, weight, reversed, weights.get());
  std::atomic<int64_t> next = 0;
  on_threads(t.tiles * t.slices, [&]() HWY_ATTR {
    const Scratch planes(s.channels * t.plane), sums(size_of_sums(std::ssize(t.corners)));
    planes.zero();
    for (int64_t job = next++; job < t.tiles * t.slices; job = next++) {
      const Tile tile = t.tile(job / t.slices);
      t.read(tile, x, planes.get());
      for (int64_t k = job % t.slices * kColumns; k < s.out_channels; k += t.slices * kColumns) {
        sums.zero();
        add_products(planes.get(), tile.corners, t.taps, weights.get() + k * depth,
                     s.out_channels - k, sums.get());
        for (int64_t c = k; bias != nullptr && c < std::min(k + kColumns, s.out_channels);
             c += kLanes) {
          const Vector shift = load(bias + c, s.out_channels - c);
          for (int64_t i = 0; i < std::ssize(tile.corners); ++i)
            add_to(shift, sums.get() + i * kColumns + c - k, kLanes);
        }
        for (int64_t i = 0; i < tile.images; ++i) {
          to_planes(sums.get() + i * tile.outputs * kColumns, tile.outputs,
                    t.outputs_of(tile, i, k, y));
        }
      }
    }
  });
}

void weight_gradient(const Sliding& s, const float* x, const float* dy, float* dweight,
                     int64_t threads) {
  const Tiling t(s, threads);
  const int64_t depth = std::ssize(t.taps), size = size_of_sums(depth);
  // Each part of the tiles has sums of its own.
  const int64_t parts = std::min(threads, t.tiles);
  const Scratch sums(parts * t.panels * size);
  const auto sums_of = [&](int64_t part, int64_t panel) {
    return sums.get() + (part * t.panels + panel) * size;
  };
  for_each_part(parts * t.slices, [&](int64_t job) HWY_ATTR {
    const int64_t part = job / t.slices, first = part * t.tiles / parts;
    const Scratch planes(s.channels * t.plane), slopes(std::ssize(t.corners) * kColumns);
    planes.zero();
    for (int64_t number = first; number < (part + 1) * t.tiles / parts; ++number) {
      const Tile tile = t.tile(number);
      t.read(tile, x, planes.get());
      for (int64_t panel = job % t.slices; panel < t.panels; panel += t.slices) {
        const int64_t k = panel * kColumns;
        if (number == first) std::fill_n(sums_of(part, panel), size, 0.0F);
        for (int64_t i = 0; i < tile.images; ++i) {
          to_rows(t.outputs_of(tile, i, k, dy), tile.outputs,
                  slopes.get() + i * tile.outputs * kColumns);
        }
        add_products(planes.get(), t.taps, tile.corners, slopes.get(), s.out_channels - k,
                     sums_of(part, panel));
      }
    }
  });
  for_ranges(t.panels, parts * size, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t k = panel * kColumns;
      for (int64_t part = 1; part < parts; ++part) {
        for (int64_t i = 0; i < size; i += kLanes)
          add_to(hn::Load(kD, sums_of(part, panel) + i), sums_of(0, panel) + i, kLanes);
      }
      to_planes(sums_of(0, panel), depth, {dweight + k * depth, depth, s.out_channels - k});
    }
  });
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(convolve);
HWY_EXPORT(weight_gradient);

void dense(const Sliding& shape, const float* x, const float* weight, bool reversed,
           const float* bias, float* y, int64_t threads) {
  HWY_DYNAMIC_DISPATCH(convolve)(shape, x, weight, reversed, bias, y, threads);
}

void dense_weight_gradient(const Sliding& shape, const float* x, const float* dy, float* dweight,
                           int64_t threads) {
  HWY_DYNAMIC_DISPATCH(weight_gradient)(shape, x, dy, dweight, threads);
}

}  // namespace tutti::ops::cpu
#endif
