#include "tutti/internal/ops/cpu/convolution/tiling.h"

#include <algorithm>
#include <utility>

namespace tutti::ops::cpu {
namespace {

int64_t parts_of(int64_t size, int64_t most) { return (size + most - 1) / most; }

std::array<Walk, 3> walks_of(const Sliding& s, bool transposed) {
  return {Walk(s.slices, transposed), Walk(s.rows, transposed), Walk(s.columns, transposed)};
}

struct Steps {
  int64_t count, stride;
};

// The offsets of a grid's points, from those of its axes.
std::vector<int32_t> grid(const std::array<Steps, 4>& axes) {
  std::vector<int32_t> places(axes[0].count * axes[1].count * axes[2].count * axes[3].count);
  int64_t size = 1;
  for (int axis = 3; axis >= 0; size *= axes[axis--].count) {
    for (int64_t i = 1; i < axes[axis].count; ++i) {
      const auto shift = static_cast<int32_t>(i * axes[axis].stride);
      std::transform(places.data(), places.data() + size, places.data() + i * size,
                     [=](int32_t place) { return place + shift; });
    }
  }
  return places;
}

}  // namespace

Walk::Walk(const Axis& axis, bool transposed)
    : reads(transposed ? axis.outputs() : axis.inputs),
      writes(transposed ? axis.inputs : axis.outputs()),
      read_step(transposed ? 1 : axis.stride),
      write_step(transposed ? axis.stride : 1),
      phases(axis.taps),
      offsets(axis.taps) {
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t shift = tap * axis.dilation - axis.padding;
    phases[tap] = (shift % write_step + write_step) % write_step;
    offsets[tap] = transposed ? (phases[tap] - shift) / write_step : shift;
  }
  first = std::ranges::min(offsets);
  reach = std::ranges::max(offsets) - first;
  for (int64_t& offset : offsets) offset -= first;
}

Tiling::Tiling(const Sliding& shape, bool transposed)
    : shape(shape),
      transposed(transposed),
      channels(transposed ? shape.out_channels : shape.channels),
      out_channels(transposed ? shape.channels : shape.out_channels),
      reads(transposed ? shape.outputs() : shape.inputs()),
      writes(transposed ? shape.inputs() : shape.outputs()),
      walks(walks_of(shape, transposed)),
      tiles(1),
      plane(1) {
  // The planes stay in the second cache. Only one axis is cut, so a last tile's positions are the
  // first of a whole one's.
  const int64_t targets = std::clamp<int64_t>((1 << 15) / channels, 256, 768);
  int64_t room = std::max<int64_t>(targets / (transposed ? shape.strides() : 1), 96);
  for (int axis = 2; axis >= 0; --axis) {
    Walk& walk = walks[axis];
    walk.tile = parts_of(walk.positions(), parts_of(walk.positions(), room));
    room = walk.tile < walk.positions() ? 1 : room / walk.tile;
    tiles *= parts_of(walk.positions(), walk.tile);
    plane *= walk.box();
  }
  images = parts_of(shape.images, parts_of(shape.images, room));
  tiles *= parts_of(shape.images, images);
  // An odd number of cache lines, so that the channels do not meet in one set of the cache. A
  // vector may reach beyond the last row.
  plane = (parts_of(images * plane + 16, 16) | 1) * 16;
}

bool Tiling::fits() const {
  constexpr int64_t kMost = 1 << 22;
  return plane <= kMost / channels && rows_of_sums() <= kMost / 32;
}

void Tiling::make_tables() {
  const auto& [z, y, x] = walks;
  const int64_t slice = y.box() * x.box(), sums_slice = y.span() * x.span();
  corners = grid({{{images, z.box() * slice},
                   {z.tile, z.read_step * slice},
                   {y.tile, y.read_step * x.box()},
                   {x.tile, x.read_step}}});
  targets = grid({{{images, z.span() * sums_slice},
                   {z.tile, z.write_step * sums_slice},
                   {y.tile, y.write_step * x.span()},
                   {x.tile, x.write_step}}});
  for (int64_t i = 0; i < z.write_step * y.write_step * x.write_step; ++i) {
    const std::array r{i / x.write_step / y.write_step, i / x.write_step % y.write_step,
                       i % x.write_step};
    phases.push_back({r, r[0] * sums_slice + r[1] * x.span() + r[2], 0, 0, {}});
  }
  std::vector<int64_t> offsets;
  for (size_t k = 0; k < z.offsets.size(); ++k) {
    for (size_t j = 0; j < y.offsets.size(); ++j) {
      for (size_t i = 0; i < x.offsets.size(); ++i) {
        phases[(z.phases[k] * y.write_step + y.phases[j]) * x.write_step + x.phases[i]]
            .taps.push_back(std::ssize(offsets));
        offsets.push_back(z.offsets[k] * slice + y.offsets[j] * x.box() + x.offsets[i]);
      }
    }
  }
  terms.resize(channels * offsets.size());
  int64_t next = 0;
  for (Phase& phase : phases) {
    phase.first_term = next;
    phase.terms = channels * std::ssize(phase.taps);
    for (int64_t c = 0; c < channels; ++c) {
      for (const int64_t tap : phase.taps)
        terms[next++] = static_cast<int32_t>(c * plane + offsets[tap]);
    }
  }
}

Tile Tiling::tile(int64_t number) const {
  Tile tile{};
  for (int axis = 2; axis >= 0; --axis) {
    const Walk& walk = walks[axis];
    const int64_t parts = parts_of(walk.positions(), walk.tile);
    tile.begin[axis] = number % parts * walk.tile;
    tile.count[axis] = std::min(walk.tile, walk.positions() - tile.begin[axis]);
    number /= parts;
  }
  tile.first_image = number * images;
  tile.images = std::min(images, shape.images - tile.first_image);
  return tile;
}

void Tiling::for_runs(const Tile& tile,
                      c10::function_ref<void(int64_t, int64_t, int64_t, int64_t)> work) const {
  const auto& [z, y, x] = walks;
  std::array<int64_t, 3> begin{}, count{};
  for (size_t axis = 0; axis < 3; ++axis) {
    begin[axis] = tile.begin[axis] * walks[axis].write_step;
    count[axis] = std::min(walks[axis].span(), walks[axis].writes - begin[axis]);
  }
  // Whole rows follow one another on both sides, and so do whole slices.
  if (x.span() == x.writes) {
    count[2] *= std::exchange(count[1], 1);
    if (y.span() == y.writes) count[2] *= std::exchange(count[0], 1);
  }
  for (int64_t image = 0; image < tile.images; ++image) {
    for (int64_t k = 0; k < count[0]; ++k) {
      for (int64_t j = 0; j < count[1]; ++j) {
        work(tile.first_image + image,
             ((begin[0] + k) * y.writes + begin[1] + j) * x.writes + begin[2],
             ((image * z.span() + k) * y.span() + j) * x.span(), count[2]);
      }
    }
  }
}

}  // namespace tutti::ops::cpu
