// Slides a window over one vector of an image's channels. Read once for each Highway target.
#if defined(TUTTI_PLANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_PLANES_INL_H
#undef TUTTI_PLANES_INL_H
#else
#define TUTTI_PLANES_INL_H
#endif

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tutti/internal/ops/cpu/convolution/correlate-inl.h"
#include "tutti/internal/ops/cpu/images/job.h"
#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

using Buffer = hwy::AlignedFreeUniquePtr<float[]>;

inline Buffer buffer(int64_t size) { return hwy::AllocateAligned<float>(size); }

// A plane has one vector for each pixel, and a margin. These are places in it, in floats.
struct Layout {
  explicit Layout(const ImageJob& job) {
    const Geometry& window = job.window;
    const int64_t margin = window.reach() + window.offset;
    const int64_t row = (job.width + 2 * margin) * kLanes;
    size = (job.height + 2 * margin) * row;
    const auto grid = [&](int64_t rows, int64_t columns, int64_t first, int64_t step) {
      Offsets places(rows * columns);
      for (int64_t y = 0; y < rows; ++y) {
        for (int64_t x = 0; x < columns; ++x) {
          places[y * columns + x] = (first + y * step) * row + (first + x * step) * kLanes;
        }
      }
      return places;
    };
    inputs = grid(job.height, job.width, margin, 1);
    centres = grid(window.outputs(job.height), window.outputs(job.width), margin + window.offset,
                   window.stride);
    taps = grid(window.size, window.size, -window.reach(), window.dilation);
  }

  Buffer plane(float margin) const {
    Buffer values = buffer(size);
    std::fill_n(values.get(), size, margin);
    return values;
  }

  int64_t size;
  Offsets inputs;
  Offsets centres;
  // From a centre.
  Offsets taps;
};

// Input pixels that the same taps reach. With a stride of 2 there are four kinds, and each meets
// only a quarter of the taps.
struct Phase {
  Offsets pixels;  // Their numbers.
  Offsets places;
  Offsets taps;  // From such a pixel back to the windows' centres.
  Buffer weights;
};

// `weights` is [taps, padded].
inline std::vector<Phase> phases_of(const ImageJob& job, const Layout& layout, const float* weights,
                                    int64_t padded) {
  const Geometry& window = job.window;
  std::vector<Phase> phases(window.stride * window.stride);
  for (int64_t kind = 0; kind < std::ssize(phases); ++kind) {
    Phase& phase = phases[kind];
    const int64_t row = kind / window.stride, column = kind % window.stride;
    phase.pixels.reserve(layout.centres.size());
    phase.places.reserve(layout.centres.size());
    for (int64_t y = row; y < job.height; y += window.stride) {
      for (int64_t x = column; x < job.width; x += window.stride) {
        phase.pixels.push_back(y * job.width + x);
        phase.places.push_back(layout.inputs[y * job.width + x]);
      }
    }
    const auto meets = [&](int64_t pixel, int64_t tap) {
      return (pixel - window.offset + window.reach() - tap * window.dilation) % window.stride == 0;
    };
    phase.weights = buffer(layout.taps.size() * padded);
    for (int64_t t = 0; t < std::ssize(layout.taps); ++t) {
      if (!meets(row, t / window.size) || !meets(column, t % window.size)) continue;
      std::copy_n(weights + t * padded, padded, &phase.weights[phase.taps.size() * padded]);
      phase.taps.push_back(-layout.taps[t]);
    }
  }
  return phases;
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
