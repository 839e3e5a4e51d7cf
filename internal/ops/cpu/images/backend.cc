#include <ATen/Functions.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/images/pixels.h"
#include "tutti/internal/ops/cpu/images/planes.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/images.h"

namespace tutti::ops::cpu {
namespace {

using enum ImageFilter::Input;

// From each piece's moments [pieces, 2, C] to the batch's.
at::Tensor pool_moments(const at::Tensor& by_piece, const ImageJob& job) {
  const int64_t channels = job.out_channels;
  const auto count = static_cast<double>(job.images * job.pixels());
  std::vector<double> means(channels), squares(channels);
  for (int64_t piece = 0; piece < job.pieces(); ++piece) {
    const float* in = floats(by_piece) + 2 * piece * channels;
    const double share = job.pixels_of(piece) / count;
    for (int64_t c = 0; c < channels; ++c) means[c] += in[c] * share;
  }
  for (int64_t piece = 0; piece < job.pieces(); ++piece) {
    const float* in = floats(by_piece) + 2 * piece * channels;
    const auto pixels = static_cast<double>(job.pixels_of(piece));
    for (int64_t c = 0; c < channels; ++c)
      squares[c] += in[channels + c] + (in[c] - means[c]) * (in[c] - means[c]) * pixels;
  }
  at::Tensor pooled = at::empty({2, channels}, by_piece.options());
  float* out = floats(pooled);
  for (int64_t c = 0; c < channels; ++c) {
    out[c] = means[c];
    out[channels + c] = std::max(squares[c], 0.0);
  }
  return pooled;
}

// What the moments' gradient adds to that of a value: row 0, plus row 1 times its deviation.
std::vector<float> line_of(const at::Tensor& gradient, int64_t count) {
  const int64_t channels = gradient.size(1);
  const float* slope = floats(gradient);
  std::vector<float> line(2 * channels);
  for (int64_t c = 0; c < channels; ++c) {
    line[c] = slope[c] / count;
    line[channels + c] = 2 * slope[channels + c];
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
      op.measure ? at::empty({job.pieces(), 2, job.out_channels}, options) : at::Tensor();
  job.y = floats(y);
  std::atomic<int64_t> next = 0;
  const auto kernel = job.is_pointwise() ? multiply_pixels : filter_images;
  on_threads(job.pieces(), [&] { kernel(job, floats(moments), next); });
  return op.measure ? Tensors{y, pool_moments(moments, job)} : Tensors{y};
}

Tensors filter_backward(const ImageFilter& op, const BackwardArguments& arguments) {
  const Tensors &in = arguments.inputs, &out = arguments.outputs, &gradients = arguments.gradients;
  const std::vector<bool>& wanted = arguments.wanted;
  ImageJob job = job_of(op, in);
  job.y = floats(out[0]);
  const int64_t parts = (job.pieces() + kPiecesInPart - 1) / kPiecesInPart;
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
      op.measure ? line_of(gradients[1], job.images * job.pixels()) : std::vector<float>();
  const ImageGradients targets{.dy = floats(gradients[0]),
                               .constant = op.measure ? line.data() : nullptr,
                               .slope = op.measure ? line.data() + job.out_channels : nullptr,
                               .mean = op.measure ? floats(out[1]) : nullptr,
                               .dx = floats(result[kX]),
                               .scale = floats(result[kScale]),
                               .shift = floats(result[kShift]),
                               .depthwise = floats(result[kDepthwise]),
                               .pointwise = floats(result[kPointwise])};
  std::atomic<int64_t> next = 0;
  const auto kernel = job.is_pointwise() ? multiply_pixels_back : filter_images_back;
  on_threads(parts, [&] { kernel(job, targets, next); });
  for (const ImageFilter::Input i : {kScale, kShift, kDepthwise, kPointwise}) {
    if (parts > 1 && result[i].defined()) result[i] = result[i].sum(0);
  }
  return result;
}

const Backend<FusedKernel<ImageFilter>> kImageFilter(c10::kCPU, {filter_forward, filter_backward});

}  // namespace
}  // namespace tutti::ops::cpu
