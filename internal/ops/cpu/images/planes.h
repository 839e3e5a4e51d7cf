#pragma once

#include <atomic>
#include <cstdint>

#include "tutti/internal/ops/geometry.h"

// Kernels on contiguous images [B, H, W, C]. Each takes one image at a time through all its stages,
// while it is in the cache. Threads call them at once and share out the images through `next`.
namespace tutti::ops::cpu {

// Gradients of parameters are summed over this many images, so that threads do not decide the
// order.
constexpr int64_t kImagesInPart = 8;

struct ImageJob {
  Filter filter;
  Geometry window;
  int64_t images, height, width, channels, out_channels;
  const float* x;
  // For kSeparable. All but `pointwise` [out_channels, C] may be null. `depthwise` is [C, size^2].
  const float *scale, *shift, *depthwise, *pointwise;
  float* y;

  int64_t pixels() const { return window.outputs(height) * window.outputs(width); }
};

// Also each image's mean and summed squared deviations, [B, 2, out_channels], unless that is null.
void filter_images(const ImageJob& job, float* moments, std::atomic<int64_t>& next);

struct ImageGradients {
  // The gradient of y is dy + constant + slope * y. The last two, [out_channels], may both be null.
  const float *dy, *constant, *slope;
  // The results, of which any may be null. All but dx start at zero and have a row for each part.
  float *dx, *scale, *shift, *depthwise, *pointwise;
};

void filter_images_back(const ImageJob& job, const ImageGradients& gradients,
                        std::atomic<int64_t>& next);

}  // namespace tutti::ops::cpu
