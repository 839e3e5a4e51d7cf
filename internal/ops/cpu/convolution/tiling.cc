#include "tutti/internal/ops/cpu/convolution/tiling.h"

#include <algorithm>
#include <utility>

namespace tutti::ops::cpu {
namespace {

int64_t parts_of(int64_t size, int64_t most) { return (size + most - 1) / most; }

std::array<Walk, 3> walks_of(const Sliding& s, Course course) {
  return {Walk(s.slices, course), Walk(s.rows, course), Walk(s.columns, course)};
}

// So many targets are few enough for any tile.
constexpr int64_t kFewTargets = 256;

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

Course course_of_transpose(const Sliding& s) {
  const bool is_padded = s.slices.padding + s.rows.padding + s.columns.padding > 0;
  const bool wastes_much = 4 * s.outputs() * s.strides() < 3 * s.inputs();
  return !is_padded && wastes_much && s.inputs() <= 4 * kFewTargets && s.out_channels >= 12 &&
                 s.channels >= 6
             ? Course::kScattered
             : Course::kTransposed;
}

Walk::Walk(const Axis& axis, Course course)
    : reads(course == Course::kForward ? axis.inputs : axis.outputs()),
      writes(course == Course::kForward ? axis.outputs() : axis.inputs),
      read_step(course == Course::kForward ? axis.stride : 1),
      write_step(course == Course::kForward ? 1 : axis.stride),
      positions(course == Course::kScattered ? reads : parts_of(writes, write_step)),
      phases(axis.taps),
      offsets(axis.taps) {
  if (course == Course::kScattered) overhang = writes - reads * write_step;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t shift = tap * axis.dilation - axis.padding;
    phases[tap] =
        course == Course::kScattered ? shift : (shift % write_step + write_step) % write_step;
    offsets[tap] = course == Course::kForward ? shift : (phases[tap] - shift) / write_step;
  }
  first = std::ranges::min(offsets);
  reach = std::ranges::max(offsets) - first;
  for (int64_t& offset : offsets) offset -= first;
}

Tiling::Tiling(const Sliding& shape, Course course)
    : shape(shape),
      transposed(course != Course::kForward),
      scattered(course == Course::kScattered),
      channels(transposed ? shape.out_channels : shape.channels),
      out_channels(transposed ? shape.channels : shape.out_channels),
      reads(transposed ? shape.outputs() : shape.inputs()),
      writes(transposed ? shape.inputs() : shape.outputs()),
      walks(walks_of(shape, course)),
      tiles(1),
      plane(1) {
  // The planes stay in the second cache. Only one axis is cut, so a last tile's positions are the
  // first of a whole one's.
  const int64_t targets = std::clamp<int64_t>((1 << 15) / channels, kFewTargets, 3 * kFewTargets);
  int64_t room = std::max<int64_t>(targets / (transposed ? shape.strides() : 1), 96);
  if (scattered) room = std::max<int64_t>(targets / writes, 1) * reads;
  for (int axis = 2; axis >= 0; --axis) {
    Walk& walk = walks[axis];
    walk.tile = parts_of(walk.positions, parts_of(walk.positions, room));
    room = walk.tile < walk.positions ? 1 : room / walk.tile;
    tiles *= parts_of(walk.positions, walk.tile);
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
  const auto add_phase = [&](std::array<int64_t, 3> r) {
    phases.push_back({r, r[0] * sums_slice + r[1] * x.span() + r[2], 0, 0, {}});
  };
  for (int64_t i = 0; !scattered && i < z.write_step * y.write_step * x.write_step; ++i)
    add_phase({i / x.write_step / y.write_step, i / x.write_step % y.write_step, i % x.write_step});
  std::vector<int64_t> offsets;
  for (size_t k = 0; k < z.offsets.size(); ++k) {
    for (size_t j = 0; j < y.offsets.size(); ++j) {
      for (size_t i = 0; i < x.offsets.size(); ++i) {
        if (scattered) add_phase({z.phases[k], y.phases[j], x.phases[i]});
        Phase& phase =
            scattered
                ? phases.back()
                : phases[(z.phases[k] * y.write_step + y.phases[j]) * x.write_step + x.phases[i]];
        phase.taps.push_back(std::ssize(offsets));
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
    const int64_t parts = parts_of(walk.positions, walk.tile);
    tile.begin[axis] = number % parts * walk.tile;
    tile.count[axis] = std::min(walk.tile, walk.positions - tile.begin[axis]);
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
