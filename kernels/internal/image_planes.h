#pragma once

#include <atomic>
#include <cstdint>

// Kernels on contiguous images [B, H, W, C]. Each takes one image at a time through all its stages,
// while it is in the cache. Threads call them at once and share out the images through `next`.
namespace tutti::kernels::internal {

// A square window that slides over an image, and gives ceil(H / stride) rows.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // 0 centres the first window on the first pixel; 1 on the second of the second row.
  int64_t offset = 0;

  int64_t reach() const { return size / 2 * dilation; }
  int64_t outputs(int64_t inputs) const { return (inputs + stride - 1) / stride; }
};

// Gradients of parameters are summed over this many images, so that threads do not decide the
// order.
constexpr int64_t kImagesInPart = 8;

enum class Filter { kSeparable, kMaximum, kAverage };

struct ImageJob {
  Filter filter;
  Window window;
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

}  // namespace tutti::kernels::internal
