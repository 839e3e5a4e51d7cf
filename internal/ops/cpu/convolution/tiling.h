#pragma once

#include <c10/util/FunctionRef.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tutti/internal/ops/cpu/convolution/sliding.h"

// The geometry of a dense convolution or of its transpose, as tables of offsets. Either reads a
// source and writes a target. The transpose of a stride s has s targets at each position, each a
// plain convolution with some of the taps.
namespace tutti::ops::cpu {

enum class Course : uint8_t {
  kForward,
  kTransposed,
  // The transpose too, but each source pixel adds to the targets under its taps. That multiplies no
  // padding, and needs whole images of a convolution that has none.
  kScattered,
};

// The one of the last two that takes less time.
Course course_of_transpose(const Sliding& shape);

using Places = std::span<const int32_t>;

// One axis.
struct Walk {
  Walk(const Axis& axis, Course course);

  // A tile's extent in the source, with its padding, and in the target.
  int64_t box() const { return (tile - 1) * read_step + reach + 1; }
  int64_t span() const { return tile * write_step + overhang; }

  int64_t reads, writes, read_step, write_step;
  int64_t positions, overhang = 0;
  // Position 0 reads from `first` to `first + reach`.
  int64_t first = 0, reach = 0;
  // By tap: which of a position's targets it serves, and where it reads from `first` on.
  std::vector<int64_t> phases, offsets;
  // The positions in a tile.
  int64_t tile = 1;
};

// Some whole images, or a part of one.
struct Tile {
  int64_t first_image, images;
  // By axis, in positions.
  std::array<int64_t, 3> begin, count;

  int64_t positions() const { return images * count[0] * count[1] * count[2]; }
};

// One of the targets of each position.
struct Phase {
  // By axis.
  std::array<int64_t, 3> residue;
  // From a position's first row of sums.
  int64_t target;
  // Its part of Tiling::terms.
  int64_t first_term, terms;
  std::vector<int64_t> taps;
};

// A tile's source is copied to padded planes, [channels, images, box, box, box], and its sums are
// rows of channels, [images, span, span, span].
class Tiling {
 public:
  Tiling(const Sliding& shape, Course course);

  // Whether a tile stays small, which all that follows needs.
  bool fits() const;
  void make_tables();

  Tile tile(int64_t number) const;
  int64_t rows_of_sums() const {
    return images * walks[0].span() * walks[1].span() * walks[2].span();
  }

  // Calls `work(image, first pixel, first row of sums, count)` for the tile's runs of targets.
  void for_runs(const Tile& tile,
                c10::function_ref<void(int64_t, int64_t, int64_t, int64_t)> work) const;

  const Sliding shape;
  const bool transposed, scattered;
  // Of the source and of the target.
  const int64_t channels, out_channels, reads, writes;
  std::array<Walk, 3> walks;
  int64_t images = 1, tiles, plane;

  // By position: its window in a plane, and its first row of sums.
  std::vector<int32_t> corners, targets;
  // From a corner: by phase, channel and tap.
  std::vector<int32_t> terms;
  std::vector<Phase> phases;
};

}  // namespace tutti::ops::cpu
