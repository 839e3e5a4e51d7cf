#include "tutti/internal/ops/cpu/convolution/dense.h"

#include <algorithm>
#include <array>

#include "tutti/internal/ops/cpu/convolution/tiling.h"
#include "tutti/internal/ops/cpu/scratch.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/convolution/dense.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/convolution/staging-inl.h"
#include "tutti/internal/ops/cpu/product/block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

// So many rows of a panel stay in the first cache.
constexpr int64_t kRun = kLanes == 16 ? 144 : 256;

// For each i: row targets[i] of `out` = start + the sum over j of planes[outer[i] + inner[j]] *
// panel[j]. With pixels outside and taps inside it convolves; the other way round it gives the
// taps' gradients.
struct Sums {
  const float* planes;
  Places outer, inner;
  const float* panel;
  float* out;
  // Null for rows that follow one another.
  const int32_t* targets;
  // One row, or null for `out` itself.
  const float* start;
};

template <int64_t kUsed>
HWY_NOINLINE void add_run(const Sums s) {
  const int64_t count = std::ssize(s.outer);
  for (int64_t first = 0; first < count; first += kRows) {
    Block<kRows, kUsed> block;
    const float* sources[kRows];
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kRows; ++i) {
      sources[i] = s.planes + s.outer[std::min(first + i, count - 1)];
      // Otherwise the compiler adds the two offsets anew for each term.
      asm("" : "+r"(sources[i]));
    }
    const auto add_term = [&](Block<kRows, kUsed>& to, int64_t j) TUTTI_INLINED {
      const int64_t offset = s.inner[j];
      to.add([&](int64_t i) HWY_ATTR { return hn::Set(kD, sources[i][offset]); },
             [&](int64_t v) HWY_ATTR { return hn::Load(kD, s.panel + j * kPanel + v * kLanes); });
    };
    // One vector for each row is too few sums to hide the latency of their additions.
    Block<kRows, kUsed> odd;
    for (int64_t j = 1; j < std::ssize(s.inner); j += 2) {
      add_term(block, j - 1);
      add_term(kUsed == 1 ? odd : block, j);
    }
    if (s.inner.size() % 2 == 1) add_term(block, std::ssize(s.inner) - 1);
    float* row = nullptr;
    block.for_each([&](int64_t i, int64_t v, Vector sum) TUTTI_INLINED {
      if (HWY_UNLIKELY(first + i >= count)) return;
      if (kUsed == 1) sum = hn::Add(sum, odd.sums[i][v]);
      if (v == 0) row = s.out + (s.targets != nullptr ? s.targets[first + i] : first + i) * kPanel;
      hn::Store(hn::Add(sum, hn::Load(kD, (s.start != nullptr ? s.start : row) + v * kLanes)), kD,
                row + v * kLanes);
    });
  }
}

// For the first `columns` of each row.
void add_products(const Sums& whole, int64_t columns) {
  const int64_t terms = std::ssize(whole.inner),
                runs = std::max<int64_t>(divide_up(terms, kRun), 1);
  Sums s = whole;
  for (int64_t run = 0; run < runs; ++run, s.start = nullptr) {
    const int64_t first = run * terms / runs;
    s.inner = whole.inner.subspan(first, (run + 1) * terms / runs - first);
    s.panel = whole.panel + first * kPanel;
    columns > kLanes ? add_run<2>(s) : add_run<1>(s);
  }
}

// A tile and a panel of a convolution.
struct Job {
  const Tiling& t;
  Tile tile;
  int64_t k;
  const float *planes, *panel, *bias;
  float *sums, *y;

  Places terms(const Phase& phase) const {
    return Places(t.terms).subspan(phase.first_term, phase.terms);
  }
};

// With a vector of the target's channels for each pixel.
void convolve_by_channels(const Job& job) {
  const Tiling& t = job.t;
  for (int64_t row = 0; t.scattered && row < t.rows_of_sums(); ++row)
    std::copy_n(job.bias, kPanel, job.sums + row * kPanel);
  for (const Phase& phase : t.phases) {
    add_products({job.planes, Places(t.corners).first(job.tile.positions()), job.terms(phase),
                  job.panel + phase.first_term * kPanel, job.sums + phase.target * kPanel,
                  t.targets.data(), t.scattered ? nullptr : job.bias},
                 t.out_channels - job.k);
  }
  write_sums(t, job.tile, job.k, job.sums, job.y);
}

// out [kHeight, stride] = the sums of the `count` windows that begin at each value of a plane.
template <int64_t kHeight>
HWY_NOINLINE void slide(const float* planes, int64_t count, Places terms, const float* panel,
                        const float* bias, float* out, int64_t stride) {
  for (int64_t first = 0; first < count; first += kVectors * kLanes) {
    Block<kHeight, kVectors> block;
    const float* factors = panel;
    for (const int64_t offset : terms) {
      block.add([&](int64_t i) HWY_ATTR { return hn::Set(kD, factors[i]); },
                [&](int64_t v)
                    HWY_ATTR { return hn::LoadU(kD, planes + first + offset + v * kLanes); });
      factors += kPanel;
    }
    block.for_each([&](int64_t i, int64_t v, Vector sum) TUTTI_INLINED {
      hn::Store(hn::Add(sum, hn::Set(kD, bias[i])), kD, out + i * stride + first + v * kLanes);
    });
  }
}

// Copies a channel's sums of one phase, which lie as the windows do, to the target's plane.
void write_plane(const Job& job, const Phase& phase, const float* sums, int64_t channel) {
  const Tiling& t = job.t;
  const Tile& tile = job.tile;
  const auto& [z, y, x] = t.walks;
  const auto place = [&](size_t axis, int64_t i) {
    return (tile.begin[axis] + i) * t.walks[axis].write_step + phase.residue[axis];
  };
  const int64_t step = x.write_step,
                count = std::min(tile.count[2], divide_up(x.writes - place(2, 0), step));
  for (int64_t image = 0; image < tile.images; ++image) {
    float* plane =
        job.y + ((tile.first_image + image) * t.out_channels + channel) * t.writes + place(2, 0);
    for (int64_t k = 0; k < tile.count[0] && place(0, k) < z.writes; ++k) {
      for (int64_t j = 0; j < tile.count[1] && place(1, j) < y.writes; ++j) {
        const float* from = sums + ((image * z.box() + k) * y.box() + j) * x.box();
        float* to = plane + (place(0, k) * y.writes + place(1, j)) * x.writes;
        if (step == 1) {
          for_vectors(count, [=](int64_t i, int64_t left)
                                 HWY_ATTR { store(hn::LoadU(kD, from + i), to + i, left); });
        } else {
          for (int64_t i = 0; i < count; ++i) to[i * step] = from[i];
        }
      }
    }
  }
}

int64_t stride_of_slides(const Tiling& t) { return t.plane + 4 * kLanes; }

// With a vector of pixels for each channel, for a source that is read with a step of 1. The windows
// that begin in a row's margin are computed too, and dropped.
void convolve_by_pixels(const Job& job) {
  const Tiling& t = job.t;
  const int64_t count = t.corners[job.tile.positions() - 1] + 1, stride = stride_of_slides(t);
  const int64_t channels = std::min(t.out_channels - job.k, kPanel);
  for (int64_t first = 0; first < channels;) {
    const int64_t height = channels - first > 4 && first + kRows <= kPanel ? kRows : 4;
    for (const Phase& phase : t.phases) {
      (height == 4 ? slide<4> : slide<kRows>)(job.planes, count, job.terms(phase),
                                              job.panel + phase.first_term * kPanel + first,
                                              job.bias + first, job.sums, stride);
      for (int64_t i = 0; i < std::min(height, channels - first); ++i)
        write_plane(job, phase, job.sums + i * stride, job.k + first + i);
    }
    first += height;
  }
}

// By the multiplications of a target pixel, and what moving its sums costs in those.
bool suits_pixels(const Tiling& t) {
  if (t.shape.channels_last || t.scattered || (!t.transposed && t.shape.strides() > 1))
    return false;
  const auto filled = [&](int64_t lanes) {
    return static_cast<double>(divide_up(t.out_channels, lanes) * lanes);
  };
  const double depth = static_cast<double>(t.terms.size()) / static_cast<double>(t.phases.size());
  const double margin =
      (t.corners.back() + kVectors * kLanes / 2.0) / static_cast<double>(t.corners.size());
  // With one vector of channels, each multiplication needs a load.
  const double slowness = t.out_channels <= kLanes ? 1.3 : 1;
  return filled(4) * (1.1 * margin * depth + (t.phases.size() > 1 ? 2 * kLanes : 6)) <
         filled(kLanes) * (slowness * depth + kLanes);
}

// How many threads the work is worth.
int64_t threads_for(const Sliding& s, int64_t threads) {
  return std::clamp<int64_t>(
      s.images * s.outputs() * s.out_channels * (s.channels * s.taps() + 32) >> 20, 1, threads);
}

void convolve(const Sliding& s, bool transposed, const float* x, const float* weight,
              const float* bias, float* y, int64_t threads) {
  Tiling t(s, transposed ? course_of_transpose(s) : Course::kForward);
  t.make_tables();
  threads = threads_for(s, threads);
  const int64_t depth = std::ssize(t.terms), panels = divide_up(t.out_channels, kPanel);
  const Scratch weights(panels * depth * kPanel + kLanes), shifts(panels * kPanel + kLanes);
  const bool by_pixels = suits_pixels(t);
  // Its last block may reach beyond the channels.
  if (by_pixels) weights.zero();
  shifts.zero();
  if (bias != nullptr) std::copy_n(bias, t.out_channels, shifts.get());
  for_ranges(panels, depth * kPanel, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t k = begin * kPanel; k < end * kPanel; k += kPanel)
      pack_weights(t, weight, k, weights.get() + k * depth);
  });
  // So many threads share a tile's panels.
  const int64_t slices =
      t.tiles % threads == 0 || t.tiles > 4 * threads ? 1 : std::min(panels, threads);
  share_out(t.tiles * slices, threads, [&](NextPart next) HWY_ATTR {
    Source source(t);
    const Scratch sums(by_pixels ? kRows * stride_of_slides(t) : t.rows_of_sums() * kPanel);
    for (int64_t number = next(); number >= 0; number = next()) {
      const Tile tile = t.tile(number / slices);
      source.read(tile, x);
      for (int64_t k = number % slices * kPanel; k < t.out_channels; k += slices * kPanel) {
        (by_pixels ? convolve_by_pixels : convolve_by_channels)(
            {t, tile, k, source.get(), weights.get() + k * depth, shifts.get() + k, sums.get(), y});
      }
    }
  });
}

// Without a stride either tensor can be the one whose channels fill the vectors.
bool suits_transpose(const Sliding& s) {
  const auto filled = [](int64_t channels) { return divide_up(channels, kLanes) * kLanes; };
  return s.strides() == 1 && 5 * filled(s.channels) * s.out_channels * s.inputs() <
                                 4 * filled(s.out_channels) * s.channels * s.outputs();
}

void weight_gradient(const Sliding& s, const float* x, const float* dy, float* dweight,
                     int64_t threads) {
  Tiling t(s, suits_transpose(s) ? Course::kTransposed : Course::kForward);
  t.make_tables();
  if (t.transposed) std::swap(x, dy);
  threads = threads_for(s, threads);
  const int64_t panels = divide_up(t.out_channels, kPanel), size = std::ssize(t.terms) * kPanel;
  // Each part of the tiles has sums of its own, unless those are large.
  const int64_t parts =
      panels * size > (1 << 17) && panels % threads == 0 ? 1 : std::min(threads, t.tiles);
  const int64_t slices = std::min(panels, divide_up(threads, parts));
  const Scratch sums(parts * panels * size);
  const auto sums_of = [&](int64_t part, int64_t panel) {
    return sums.get() + (part * panels + panel) * size;
  };
  HWY_ALIGN static constexpr float kZeros[kPanel] = {};
  for_each_part(parts * slices, [&](int64_t job) HWY_ATTR {
    const int64_t part = job / slices, first = part * t.tiles / parts;
    Source source(t);
    const Scratch slopes(t.rows_of_sums() * kPanel);
    for (int64_t number = first; number < (part + 1) * t.tiles / parts; ++number) {
      const Tile tile = t.tile(number);
      source.read(tile, x);
      for (int64_t panel = job % slices; panel < panels; panel += slices) {
        read_sums(t, tile, panel * kPanel, dy, slopes.get());
        add_products(
            {source.get(), t.terms, Places(t.corners).first(tile.positions()), slopes.get(),
             sums_of(part, panel), nullptr, number == first ? kZeros : nullptr},
            t.out_channels - panel * kPanel);
      }
    }
  });
  for_ranges(panels, parts * size, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t step = t.out_channels - panel * kPanel > kLanes ? kLanes : kPanel;
      for (int64_t part = 1; part < parts; ++part) {
        for (int64_t i = 0; i < size; i += step)
          add_to(hn::Load(kD, sums_of(part, panel) + i), sums_of(0, panel) + i, kLanes);
      }
      unpack_weights(t, sums_of(0, panel), panel * kPanel, dweight);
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

bool has_small_tiles(const Sliding& shape) {
  const auto is_modest = [](const Axis& axis) {
    return axis.stride <= (1 << 10) && axis.padded() <= (1 << 30) && axis.reach() <= (1 << 16);
  };
  return std::ranges::all_of(shape.axes(), is_modest) && Tiling(shape, Course::kForward).fits() &&
         Tiling(shape, Course::kTransposed).fits();
}

void dense(const Sliding& shape, bool transposed, const float* from, const float* weight,
           const float* bias, float* to, int64_t threads) {
  HWY_DYNAMIC_DISPATCH(convolve)(shape, transposed, from, weight, bias, to, threads);
}

void dense_weight_gradient(const Sliding& shape, const float* x, const float* dy, float* dweight,
                           int64_t threads) {
  HWY_DYNAMIC_DISPATCH(weight_gradient)(shape, x, dy, dweight, threads);
}

}  // namespace tutti::ops::cpu
#endif
