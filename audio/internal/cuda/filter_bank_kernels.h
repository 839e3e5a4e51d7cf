#pragma once

#include <cmath>
#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

// What a filter bank does before and after its FFT. Each launch takes `frames` frames of every
// clip, from the frame `first` on.
namespace tutti::ops::cuda {

// Padded clips [rows, samples], and audio::internal::Framing's rule for cutting them.
struct FramedClips {
  TUTTI_DEVICE int64_t length(int64_t row) const {
    if (lengths32 == nullptr && lengths64 == nullptr) return samples;
    const int64_t given = lengths32 != nullptr ? lengths32[row] : lengths64[row];
    return given < 0 ? 0 : given < samples ? given : samples;
  }

  TUTTI_DEVICE int64_t frame_count(int64_t row) const {
    const int64_t spare = length(row) + 2 * padding - size;
    return length(row) == 0 || spare < 0 ? 0 : spare / hop + (drop_last ? 0 : 1);
  }

  // Pre-emphasised and then padded.
  TUTTI_DEVICE float sample(int64_t row, int64_t position) const {
    const int64_t end = length(row);
    if (position < 0 || position >= end) {
      if (!reflect || end == 0) return 0;
      const int64_t period = end > 1 ? 2 * end - 2 : 1;
      position = (position < 0 ? -position : position) % period;
      if (position >= end) position = period - position;
    }
    const int64_t i = row * samples + position;
    return preemphasis == 0 || position == 0 ? waves[i] : waves[i] - preemphasis * waves[i - 1];
  }

  Floats waves;
  // At most one is given. They may be out of range.
  const int32_t* lengths32;
  const int64_t* lengths64;
  int64_t rows, samples, size, hop, padding;
  float preemphasis;
  bool reflect, drop_last;
};

// The weights [bands, bins]. A band of a mel basis covers few bins, and skips the others.
struct BandWeights {
  TUTTI_DEVICE float at(int64_t band, int bin) const { return weights[band * bins + bin]; }

  TUTTI_DEVICE void find_range(int64_t band) const {
    int begin = bins, end = 0;
    for (int bin = 0; bin < bins; ++bin) {
      if (at(band, bin) == 0) continue;
      if (end == 0) begin = bin;
      end = bin + 1;
    }
    ranges[2 * band] = begin;
    ranges[2 * band + 1] = end;
  }

  Floats weights;
  // [bands, 2]: where the weights other than zero begin and end.
  int32_t* ranges;
  int64_t bands;
  int bins;
};

// The windowed frames [rows, frames, size]. A warp takes one frame. The first threads also count
// the clips' frames and find the bands' ranges, which spares those their own launches.
struct CutFrames {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t i = thread.in_grid();
    if (first == 0 && i < clips.rows) counts[i] = clips.frame_count(i);
    if (first == 0 && i < basis.bands) basis.find_range(i);
    const int64_t frame = thread.warp_in_grid(), row = frame / frames;
    if (row >= clips.rows) return;
    const int64_t start = (first + frame - row * frames) * clips.hop - clips.padding;
    for (int64_t j = thread.lane(); j < clips.size; j += kWarp)
      out[frame * clips.size + j] = window[j] * clips.sample(row, start + j);
  }

  FramedClips clips;
  BandWeights basis;
  Floats window;
  int64_t first, frames;
  float* out;
  int64_t* counts;
};
TUTTI_KERNEL(CutFrames);

// From the spectra [rows, frames, bins, 2] to their part of the features [rows, bands, all_frames].
// A block takes a tile of frames. It reads their spectra in order, and keeps the powers in shared
// memory, where neighbouring lanes then take one band of neighbouring frames.
struct SumBands {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t tiles = (frames + tile - 1) / tile, row = thread.block / tiles,
                  begin = (thread.block - row * tiles) * tile;
    const int count = frames - begin < tile ? static_cast<int>(frames - begin) : tile;
    const float* parts = spectra + (row * frames + begin) * basis.bins * 2;
    auto* powers = thread.shared<float>();
    for (int i = thread.index; i < count * basis.bins; i += thread.threads) {
      const float real = parts[int64_t{2} * i], imaginary = parts[int64_t{2} * i + 1],
                  square = real * real + imaginary * imaginary;
      powers[i / basis.bins * stride + i % basis.bins] =
          power == 2 ? square : powf(square, power / 2);
    }
    thread.sync();
    for (int i = thread.index; i < count * basis.bands; i += thread.threads) {
      const int band = i / count, frame = i % count;
      const int64_t place = first + begin + frame;
      out[(row * basis.bands + band) * all_frames + place] =
          place < counts[row] ? feature(band, powers + int64_t{frame} * stride) : 0;
    }
  }

  TUTTI_DEVICE float feature(int64_t band, const float* powers) const {
    float sum = 0;
    for (int bin = basis.ranges[2 * band]; bin < basis.ranges[2 * band + 1]; ++bin)
      sum += basis.at(band, bin) * powers[bin];
    // A trained basis may have negative weights.
    return log_guard > 0 ? logf((sum < 0 ? 0 : sum) + log_guard) : sum;
  }

  BandWeights basis;
  const float* spectra;
  const int64_t* counts;
  int64_t first, frames, all_frames;
  // The frames of a block, and how far apart their powers lie.
  int tile, stride;
  float power;
  // 0 for no logarithm.
  float log_guard;
  float* out;
};
TUTTI_KERNEL(SumBands);

// In place, on features [rows, bands, frames]. A warp takes one band of one clip.
struct StandardizeBands {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t line = thread.warp_in_grid();
    if (line >= rows * bands) return;
    const int64_t count = counts[line / bands], begin = line * frames, end = begin + count;
    // Measured from its first frame, a constant band is exactly zero.
    const float origin = features[begin];
    float sum = 0, squares = 0;
    for (int64_t i = begin + thread.lane(); i < end; i += kWarp) sum += features[i] - origin;
    const float mean = thread.warp_sum(sum) / static_cast<float>(count > 0 ? count : 1);
    for (int64_t i = begin + thread.lane(); i < end; i += kWarp) {
      const float deviation = features[i] - origin - mean;
      squares += deviation * deviation;
    }
    const float variance = thread.warp_sum(squares) / static_cast<float>(count > 1 ? count - 1 : 1);
    const float divisor = sqrtf(variance) + guard;
    for (int64_t i = begin + thread.lane(); i < end; i += kWarp) {
      features.set(i, (features[i] - origin - mean) / divisor);
    }
  }

  Floats features;
  const int64_t* counts;
  int64_t rows, bands, frames;
  float guard;
};
TUTTI_KERNEL(StandardizeBands);

}  // namespace tutti::ops::cuda
