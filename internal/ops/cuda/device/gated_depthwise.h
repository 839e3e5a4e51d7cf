#pragma once

#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

// GLU, the mask and the depthwise convolution. A block takes kWarp channels of one row, a lane for
// each, and makes a tile of kTile frames or taps of them.
namespace tutti::ops::cuda {

struct GatedTiles {
  static constexpr int kTile = 32;
  static constexpr int kWarps = kBlock / kWarp;
  // A thread makes the results warp, warp + kWarps and so on.
  static constexpr int kEach = kTile / kWarps;
  static constexpr int kSharedBytes = 3 * kTile * kWarp * sizeof(float);

  struct Place {
    int64_t row, channel;
    // The tile's first frame or tap.
    int64_t first;
  };

  TUTTI_DEVICE Place place_of(const Thread& thread, int64_t results) const {
    const int64_t groups = (channels + kWarp - 1) / kWarp, tiles = (results + kTile - 1) / kTile;
    return {thread.block / (groups * tiles), thread.block % groups * kWarp + thread.lane(),
            thread.block / groups % tiles * kTile};
  }

  // Of a frame's channel in the result, and of its value in x. Its gate is `channels` further on.
  TUTTI_DEVICE int64_t in_y(const Place& at, int64_t t) const {
    return (at.row * frames + t) * channels + at.channel;
  }
  TUTTI_DEVICE int64_t in_x(const Place& at, int64_t t) const {
    return 2 * in_y(at, t) - at.channel;
  }

  TUTTI_DEVICE bool is_valid(const Place& at, int64_t t) const {
    return t >= 0 && t < frames && !padding[at.row * frames + t];
  }
  TUTTI_DEVICE float gated(const Place& at, int64_t t) const {
    return is_valid(at, t) ? x[in_x(at, t)] * sigmoid(x[in_x(at, t) + channels]) : 0;
  }

  // Calls `store(i, sum)` with the sum over k < count of signal(i + k) * factor(k), for each of the
  // tile's i below `results`. Both pass through shared memory, kTile terms at a time.
  template <class Signal, class Factor, class Store>
  TUTTI_DEVICE void correlate(const Thread& thread, const Place& at, int64_t results, int64_t count,
                              Signal signal, Factor factor, Store store) const {
    float* const factors = thread.shared<float>() + thread.lane();
    float* const signals = factors + kTile * kWarp;
    const int made = at.channel < channels ? up_to_tile(results - at.first) : 0;
    float sums[kEach] = {};
    for (int64_t start = 0; start < count; start += kTile) {
      const int terms = made > 0 ? up_to_tile(count - start) : 0;
      for (int k = thread.warp(); k < terms; k += kWarps) factors[k * kWarp] = factor(start + k);
      for (int k = thread.warp(); k < terms + made - 1; k += kWarps) {
        signals[k * kWarp] = signal(at.first + start + k);
      }
      thread.sync();
      for (int k = 0; k < terms; ++k) {
        for (int j = 0; j < kEach; ++j) {
          const int i = thread.warp() + j * kWarps;
          if (i < made) sums[j] += signals[(i + k) * kWarp] * factors[k * kWarp];
        }
      }
      if (start + kTile < count) thread.sync();
    }
    for (int j = 0; j < kEach; ++j) {
      const int i = thread.warp() + j * kWarps;
      if (i < made) store(at.first + i, sums[j]);
    }
  }

  TUTTI_DEVICE static int up_to_tile(int64_t count) {
    return count < kTile ? static_cast<int>(count) : kTile;
  }

  Floats x, weight, dy, out;
  const bool* padding;
  int64_t frames, channels, taps;
  // The tap that lies on the result's own frame.
  int64_t centre;
};

struct GatedConvolve : GatedTiles {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const Place at = place_of(thread, frames);
    correlate(
        thread, at, frames, taps, [&](int64_t t) { return gated(at, t - centre); },
        [&](int64_t k) { return weight[at.channel * taps + k]; },
        [&](int64_t t, float sum) { out.set(in_y(at, t), sum); });
  }
};
TUTTI_KERNEL(GatedConvolve);

// The gradient of x.
struct GatedConvolveBack : GatedTiles {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const Place at = place_of(thread, frames);
    const auto slope = [&](int64_t shifted) {
      const int64_t t = shifted - (taps - 1 - centre);
      return t >= 0 && t < frames ? dy[in_y(at, t)] : 0;
    };
    const auto through_gate = [&](int64_t t, float sum) {
      const int64_t i = in_x(at, t);
      const bool valid = is_valid(at, t);
      const float gate = sigmoid(x[i + channels]);
      out.set(i, valid ? sum * gate : 0);
      out.set(i + channels, valid ? sum * x[i] * gate * (1 - gate) : 0);
    };
    correlate(
        thread, at, frames, taps, slope,
        [&](int64_t k) { return weight[at.channel * taps + taps - 1 - k]; }, through_gate);
  }
};
TUTTI_KERNEL(GatedConvolveBack);

// Each row's gradient of the weight, [B, channels, taps].
struct GatedTapSlopes : GatedTiles {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const Place at = place_of(thread, taps);
    correlate(
        thread, at, taps, frames, [&](int64_t t) { return gated(at, t - centre); },
        [&](int64_t t) { return dy[in_y(at, t)]; },
        [&](int64_t k, float sum) { out.set((at.row * channels + at.channel) * taps + k, sum); });
  }
};
TUTTI_KERNEL(GatedTapSlopes);

}  // namespace tutti::ops::cuda
