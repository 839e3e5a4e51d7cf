#include <ATen/Functions.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/images/planes.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/images.h"

namespace tutti::ops::cpu {
namespace {

using enum ImageFilter::Input;

// From each image's moments [B, 2, C] to the batch's.
at::Tensor pool_moments(const at::Tensor& by_image, int64_t pixels) {
  const int64_t images = by_image.size(0), channels = by_image.size(2);
  at::Tensor pooled = at::empty({2, channels}, by_image.options());
  const float* in = floats(by_image);
  float* out = floats(pooled);
  for (int64_t c = 0; c < channels; ++c) {
    double mean = 0, squares = 0;
    for (int64_t b = 0; b < images; ++b) mean += in[2 * b * channels + c];
    mean /= images;
    for (int64_t b = 0; b < images; ++b) {
      const double drift = in[2 * b * channels + c] - mean;
      squares += in[(2 * b + 1) * channels + c] + drift * drift * pixels;
    }
    out[c] = mean;
    out[channels + c] = std::max(squares, 0.0);
  }
  return pooled;
}

// What the moments' gradient adds to that of a value y: row 0 plus row 1 times y.
std::vector<float> line_of(const at::Tensor& moments, const at::Tensor& gradient, int64_t count) {
  const int64_t channels = moments.size(1);
  const float *mean = floats(moments), *slope = floats(gradient);
  std::vector<float> line(2 * channels);
  for (int64_t c = 0; c < channels; ++c) {
    line[channels + c] = 2 * slope[channels + c];
    line[c] = slope[c] / count - line[channels + c] * mean[c];
  }
  return line;
}

ImageJob job_of(const ImageFilter& op, const Tensors& in) {
  const auto size = in[kX].sizes();
  return {op.filter,
          op.window,
          size[0],
          size[1],
          size[2],
          size[3],
          in[kPointwise].defined() ? in[kPointwise].size(0) : size[3],
          floats(in[kX]),
          floats(in[kScale]),
          floats(in[kShift]),
          floats(in[kDepthwise]),
          floats(in[kPointwise]),
          nullptr};
}

Tensors filter_forward(const ImageFilter& op, const Tensors& in) {
  ImageJob job = job_of(op, in);
  const auto options = in[kX].options();
  const at::Tensor y = at::empty(
      {job.images, op.window.outputs(job.height), op.window.outputs(job.width), job.out_channels},
      options);
  const at::Tensor moments =
      op.measure ? at::empty({job.images, 2, job.out_channels}, options) : at::Tensor();
  job.y = floats(y);
  std::atomic<int64_t> next = 0;
  on_threads(job.images, [&] { filter_images(job, floats(moments), next); });
  return op.measure ? Tensors{y, pool_moments(moments, job.pixels())} : Tensors{y};
}

Tensors filter_backward(const ImageFilter& op, const BackwardArguments& arguments) {
  const Tensors &in = arguments.inputs, &out = arguments.outputs, &gradients = arguments.gradients;
  const std::vector<bool>& wanted = arguments.wanted;
  ImageJob job = job_of(op, in);
  job.y = floats(out[0]);
  const int64_t parts = (job.images + kImagesInPart - 1) / kImagesInPart;
  const bool scaled = wanted[kScale] || wanted[kShift];
  Tensors result(in.size());
  if (wanted[kX] || scaled) result[kX] = at::empty(in[kX].sizes(), in[kX].options());
  for (const ImageFilter::Input i : {kScale, kShift, kDepthwise, kPointwise}) {
    if (!(i <= kShift ? scaled : wanted[i])) continue;
    auto shape = in[i].sizes().vec();
    if (parts > 1) shape.insert(shape.begin(), parts);
    result[i] = at::zeros(shape, in[i].options());
  }
  const auto line =
      op.measure ? line_of(out[1], gradients[1], job.images * job.pixels()) : std::vector<float>();
  const ImageGradients targets{.dy = floats(gradients[0]),
                               .constant = op.measure ? line.data() : nullptr,
                               .slope = op.measure ? line.data() + job.out_channels : nullptr,
                               .dx = floats(result[kX]),
                               .scale = floats(result[kScale]),
                               .shift = floats(result[kShift]),
                               .depthwise = floats(result[kDepthwise]),
                               .pointwise = floats(result[kPointwise])};
  std::atomic<int64_t> next = 0;
  on_threads(parts, [&] { filter_images_back(job, targets, next); });
  for (const ImageFilter::Input i : {kScale, kShift, kDepthwise, kPointwise}) {
    if (parts > 1 && result[i].defined()) result[i] = result[i].sum(0);
  }
  return result;
}

const Backend<FusedKernel<ImageFilter>> kImageFilter(c10::kCPU, {filter_forward, filter_backward});

}  // namespace
}  // namespace tutti::ops::cpu
