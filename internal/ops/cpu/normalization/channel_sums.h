#pragma once

#include <cmath>
#include <cstdint>

// BatchNorm's and GroupNorm's passes over one channel. A channel is small enough that the second
// pass finds it in the cache.
namespace tutti::ops::cpu {

// One channel of contiguous images: `images` runs of `pixels` values, which lie `stride` apart.
struct Channel {
  int64_t images;
  int64_t pixels;
  int64_t stride;
};

struct ChannelMoments {
  double mean;
  // Biased.
  double variance;
};
ChannelMoments channel_moments(const Channel& channel, const float* x);

inline float inverse_deviation(double variance, double eps) {
  return static_cast<float>(1 / std::sqrt(variance + eps));
}

struct GradientSums {
  double dy;
  // Of dy * (x - mean).
  double dy_centred;
};
GradientSums gradient_sums(const Channel& channel, const float* x, float mean, const float* dy);

// out = (x - mean) * of_x + dy * of_dy + constant.
struct Blend {
  float mean = 0;
  float of_x = 0;
  float of_dy = 0;
  float constant = 0;
};
// One of `x` and `dy` may be null.
void blend(const Channel& channel, const Blend& factors, const float* x, const float* dy,
           float* out);

}  // namespace tutti::ops::cpu
