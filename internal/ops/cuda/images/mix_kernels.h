#pragma once

#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

namespace tutti::ops::cuda {

// Some of a weighted sum's terms. Each is [rows, pixels, channels], where a row is an image, or the
// whole batch if all its images have the same scales.
struct MixTerms {
  // Their addresses travel as arguments, which spares a copy to the device.
  static constexpr int kMost = 64;

  TUTTI_DEVICE int64_t scales_of(int64_t row, int term) const {
    return (row * all + first + term) * channels;
  }

  Floats values[kMost];
  // [rows, all, channels]
  Floats scales;
  int64_t rows, pixels, channels;
  // These are `count` of `all` terms, from the term `first` on.
  int64_t all, first;
  int count;
};

// Adds the scaled terms to the shift or, after the first terms, to the `earlier` sum. A thread
// takes one run.
struct AddTerms {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const Run run(thread, terms.channels);
    const int64_t row = run.row / terms.pixels;
    if (row >= terms.rows) return;
    Values sum = earlier ? earlier.load(run.first, run.count)
                         : shift.load(row * terms.channels + run.column, run.count);
    for (int t = 0; t < terms.count; ++t) {
      const Values values = terms.values[t].load(run.first, run.count),
                   scales = terms.scales.load(terms.scales_of(row, t) + run.column, run.count);
      for (int j = 0; j < kRun; ++j) sum[j] += values[j] * scales[j];
    }
    out.store(run.first, run.count, sum);
  }

  MixTerms terms;
  Floats shift, earlier, out;
};
TUTTI_KERNEL(AddTerms);

// The terms' gradients, and the parts of the scales' and the shift's. A thread takes one channel of
// one term, over a part of a row's pixels.
struct AddTermsBack {
  static constexpr int kPixelsInPart = 32;

  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t channels = terms.channels, channel = thread.in_grid() % channels;
    const int64_t task = thread.in_grid() / channels, part = task / terms.count;
    const int64_t row = part / parts, begin = part % parts * kPixelsInPart;
    if (row >= terms.rows) return;
    const auto t = static_cast<int>(task % terms.count);
    const float scale = terms.scales[terms.scales_of(row, t) + channel];
    float by_scale = 0, by_shift = 0;
    for (int64_t pixel = begin; pixel < begin + kPixelsInPart && pixel < terms.pixels; ++pixel) {
      const int64_t i = (row * terms.pixels + pixel) * channels + channel;
      const float slope = dy[i];
      if (gradients[t]) gradients[t].set(i, slope * scale);
      by_scale += slope * terms.values[t][i];
      by_shift += slope;
    }
    float* own = sums + part * (terms.all + 1) * channels + channel;
    own[(terms.first + t) * channels] = by_scale;
    if (terms.first + t == 0) own[terms.all * channels] = by_shift;
  }

  MixTerms terms;
  Floats dy;
  // Null for those that are not wanted.
  Floats gradients[MixTerms::kMost];
  // [rows, parts, all + 1, channels]. The shift's follows the scales'.
  float* sums;
  int64_t parts;
};
TUTTI_KERNEL(AddTermsBack);

}  // namespace tutti::ops::cuda
