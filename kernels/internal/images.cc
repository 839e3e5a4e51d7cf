#include "tutti/kernels/internal/images.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "tutti/kernels/internal/fused.h"
#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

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

class ImageFilter final : public Fused {
 public:
  enum Input { kX, kScale, kShift, kDepthwise, kPointwise };

  ImageFilter(Filter filter, Window window, bool measure)
      : filter_(filter), window_(window), measure_(measure) {}

  Tensors reference(const Tensors& in) const override {
    const Measured result =
        measured(filter_ == Filter::kSeparable ? convolve(in) : pool(in[kX]), measure_);
    return measure_ ? Tensors{result.values, result.moments} : Tensors{result.values};
  }

  Tensors forward(const Tensors& in) const override {
    ImageJob job = job_of(in);
    const auto options = in[kX].options();
    const at::Tensor y = at::empty(
        {job.images, window_.outputs(job.height), window_.outputs(job.width), job.out_channels},
        options);
    const at::Tensor moments =
        measure_ ? at::empty({job.images, 2, job.out_channels}, options) : at::Tensor();
    job.y = floats(y);
    std::atomic<int64_t> next = 0;
    on_threads(job.images, [&] { filter_images(job, floats(moments), next); });
    return measure_ ? Tensors{y, pool_moments(moments, job.pixels())} : Tensors{y};
  }

  Tensors backward(const Tensors& in, const Tensors& out, const Tensors& gradients,
                   const std::vector<bool>& wanted) const override {
    ImageJob job = job_of(in);
    job.y = floats(out[0]);
    const int64_t parts = (job.images + kImagesInPart - 1) / kImagesInPart;
    const bool scaled = wanted[kScale] || wanted[kShift];
    Tensors result(in.size());
    if (wanted[kX] || scaled) result[kX] = at::empty(in[kX].sizes(), in[kX].options());
    for (const Input i : {kScale, kShift, kDepthwise, kPointwise}) {
      if (!(i <= kShift ? scaled : wanted[i])) continue;
      auto shape = in[i].sizes().vec();
      if (parts > 1) shape.insert(shape.begin(), parts);
      result[i] = at::zeros(shape, in[i].options());
    }
    const auto line =
        measure_ ? line_of(out[1], gradients[1], job.images * job.pixels()) : std::vector<float>();
    const ImageGradients targets{.dy = floats(gradients[0]),
                                 .constant = measure_ ? line.data() : nullptr,
                                 .slope = measure_ ? line.data() + job.out_channels : nullptr,
                                 .dx = floats(result[kX]),
                                 .scale = floats(result[kScale]),
                                 .shift = floats(result[kShift]),
                                 .depthwise = floats(result[kDepthwise]),
                                 .pointwise = floats(result[kPointwise])};
    std::atomic<int64_t> next = 0;
    on_threads(parts, [&] { filter_images_back(job, targets, next); });
    for (const Input i : {kScale, kShift, kDepthwise, kPointwise}) {
      if (parts > 1 && result[i].defined()) result[i] = result[i].sum(0);
    }
    return result;
  }

 private:
  ImageJob job_of(const Tensors& in) const {
    const auto size = in[kX].sizes();
    return {filter_,
            window_,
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

  at::Tensor convolve(const Tensors& in) const {
    at::Tensor x = (in[kScale].defined() ? in[kX] * in[kScale] + in[kShift] : in[kX]).relu();
    if (const int64_t offset = window_.offset; offset > 0) {
      x = at::constant_pad_nd(x, {0, 0, -offset, offset, -offset, offset});
    }
    if (in[kDepthwise].defined()) {
      x = at::conv2d(x.permute({0, 3, 1, 2}), in[kDepthwise], /*bias=*/{}, window_.stride,
                     window_.reach(), window_.dilation, /*groups=*/x.size(3))
              .permute({0, 2, 3, 1});
    } else if (window_.stride > 1) {
      x = x.slice(1, 0, x.size(1), window_.stride).slice(2, 0, x.size(2), window_.stride);
    }
    return at::linear(x, in[kPointwise]);
  }

  at::Tensor pool(const at::Tensor& x) const {
    const at::Tensor planes = x.permute({0, 3, 1, 2});
    return (filter_ == Filter::kMaximum
                ? at::max_pool2d(planes, 3, window_.stride, /*padding=*/1)
                : at::avg_pool2d(planes, 3, window_.stride, /*padding=*/1, /*ceil_mode=*/false,
                                 /*count_include_pad=*/false))
        .permute({0, 2, 3, 1});
  }

  Filter filter_;
  Window window_;
  bool measure_;
};

Measured run_filter(Filter filter, Window window, bool measure, const Tensors& inputs) {
  const Tensors out = run_fused(std::make_shared<ImageFilter>(filter, window, measure), inputs);
  return {out[0], measure ? out[1] : at::Tensor()};
}

}  // namespace

Measured measured(const at::Tensor& values, bool measure) {
  if (!measure) return {values, {}};
  const at::Tensor rows =
      values.flatten(0, -2).to(at::promote_types(values.scalar_type(), at::kFloat));
  const at::Tensor mean = rows.sum(0) / std::max<int64_t>(rows.size(0), 1);
  const at::Tensor deviations = rows - mean;
  return {values, at::stack({mean, (deviations * deviations).sum(0)})};
}

Measured separable_conv(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift,
                        const Separable& layer, bool measure) {
  const int64_t channels = layer.pointwise.size(1), size = layer.window.size;
  TORCH_CHECK_VALUE(x.dim() == 4 && x.size(3) == channels, "separable_conv needs [B, H, W, ",
                    channels, "], not ", x.sizes());
  TORCH_CHECK_VALUE(
      layer.depthwise.defined() ? layer.depthwise.numel() == channels * size * size : size == 1,
      "separable_conv: the depthwise weight does not fit the window");
  TORCH_CHECK_VALUE(!scale.defined() || (scale.numel() == channels && shift.numel() == channels),
                    "separable_conv needs a scale and a shift for each channel");
  return run_filter(Filter::kSeparable, layer.window, measure,
                    {x, scale, shift, layer.depthwise, layer.pointwise});
}

Measured pool_3x3(const at::Tensor& x, Filter filter, int64_t stride, bool measure) {
  TORCH_CHECK_VALUE(x.dim() == 4, "pool_3x3 needs [B, H, W, C], not ", x.sizes());
  return run_filter(filter, {.size = 3, .stride = stride}, measure, {x, {}, {}, {}, {}});
}

}  // namespace tutti::kernels::internal
