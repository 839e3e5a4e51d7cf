#pragma once

#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

// Each channel's mean and summed squared deviations, of values [pixels, channels].
namespace tutti::ops::cuda {

// The moments of runs of consecutive pixels.
struct PartMoments {
  static constexpr int kPixelsInPart = 32;

  TUTTI_DEVICE int pixels_in(int64_t part) const {
    const int64_t left = pixels - part * kPixelsInPart;
    return left < kPixelsInPart ? static_cast<int>(left) : kPixelsInPart;
  }
  TUTTI_DEVICE float& mean(int64_t channel, int64_t part) const {
    return data[channel * parts + part];
  }
  TUTTI_DEVICE float& squares(int64_t channel, int64_t part) const {
    return data[(channels + channel) * parts + part];
  }

  // [2, channels, parts]
  float* data;
  int64_t pixels, channels, parts;
};

// A thread takes one channel of one part.
struct MeasureParts {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t channel = thread.in_grid() % out.channels, part = thread.in_grid() / out.channels;
    if (part >= out.parts) return;
    const int64_t first = part * PartMoments::kPixelsInPart * out.channels + channel;
    const int count = out.pixels_in(part);
    float sum = 0, squares = 0;
    for (int pixel = 0; pixel < count; ++pixel) sum += values[first + pixel * out.channels];
    const float mean = sum / static_cast<float>(count);
    for (int pixel = 0; pixel < count; ++pixel) {
      const float deviation = values[first + pixel * out.channels] - mean;
      squares += deviation * deviation;
    }
    out.mean(channel, part) = mean;
    out.squares(channel, part) = squares;
  }

  Floats values;
  PartMoments out;
};
TUTTI_KERNEL(MeasureParts);

// A warp takes one channel.
struct JoinParts {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t channel = thread.warp_in_grid();
    if (channel >= in.channels) return;
    // Measured from here, a long sum stays small even for values far from zero.
    const float origin = in.mean(channel, 0);
    float sum = 0, squares = 0;
    for (int64_t part = thread.lane(); part < in.parts; part += kWarp) {
      sum += static_cast<float>(in.pixels_in(part)) * (in.mean(channel, part) - origin);
    }
    const float mean = origin + thread.warp_sum(sum) / static_cast<float>(in.pixels);
    for (int64_t part = thread.lane(); part < in.parts; part += kWarp) {
      const float drift = in.mean(channel, part) - mean;
      squares += in.squares(channel, part) + static_cast<float>(in.pixels_in(part)) * drift * drift;
    }
    squares = thread.warp_sum(squares);
    if (thread.lane() != 0) return;
    moments[channel] = mean;
    moments[in.channels + channel] = squares;
  }

  PartMoments in;
  // [2, channels]
  float* moments;
};
TUTTI_KERNEL(JoinParts);

// The values' whole gradient: `dy`, and what reaches them through their moments. A thread takes one
// element.
struct MeasureBack {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t i = thread.in_grid(), channel = i % channels;
    if (i >= pixels * channels) return;
    out.set(i, dy[i] + slopes[channel] / static_cast<float>(pixels) +
                   2 * slopes[channels + channel] * (values[i] - moments[channel]));
  }

  // `slopes` is the gradient of `moments`.
  Floats values, dy, moments, slopes, out;
  int64_t pixels, channels;
};
TUTTI_KERNEL(MeasureBack);

}  // namespace tutti::ops::cuda
