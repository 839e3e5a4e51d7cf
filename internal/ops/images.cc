#include "tutti/internal/ops/images.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>

namespace tutti::ops {
namespace {

using enum ImageFilter::Input;

at::Tensor separable_reference(const Tensors& in, const Geometry& window) {
  at::Tensor x = (in[kScale].defined() ? in[kX] * in[kScale] + in[kShift] : in[kX]).relu();
  if (const int64_t offset = window.offset; offset > 0) {
    x = at::constant_pad_nd(x, {0, 0, -offset, offset, -offset, offset});
  }
  if (in[kDepthwise].defined()) {
    x = at::conv2d(x.permute({0, 3, 1, 2}), in[kDepthwise], /*bias=*/{}, window.stride,
                   window.reach(), window.dilation, /*groups=*/x.size(3))
            .permute({0, 2, 3, 1});
  } else if (window.stride > 1) {
    x = x.slice(1, 0, x.size(1), window.stride).slice(2, 0, x.size(2), window.stride);
  }
  return in[kPointwise].defined() ? at::linear(x, in[kPointwise]) : x.contiguous();
}

at::Tensor pool_reference(const at::Tensor& x, Filter filter, const Geometry& window) {
  const at::Tensor planes = x.permute({0, 3, 1, 2});
  return (filter == Filter::kMaximum
              ? at::max_pool2d(planes, 3, window.stride, /*padding=*/1)
              : at::avg_pool2d(planes, 3, window.stride, /*padding=*/1, /*ceil_mode=*/false,
                               /*count_include_pad=*/false))
      .permute({0, 2, 3, 1});
}

Measured run_filter(Filter filter, Geometry window, bool measure, const Tensors& inputs) {
  const Tensors out = run_fused(ImageFilter{filter, window, measure}, inputs);
  return {out[0], measure ? out[1] : at::Tensor()};
}

}  // namespace

Tensors ImageFilter::reference(const Tensors& in) const {
  const Measured result =
      measured(filter == Filter::kSeparable ? separable_reference(in, window)
               : filter == Filter::kLinear  ? at::linear(in[kX], in[kPointwise])
                                            : pool_reference(in[kX], filter, window),
               measure);
  return measure ? Tensors{result.values, result.moments} : Tensors{result.values};
}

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
  const int64_t size = layer.window.size;
  const int64_t channels =
      layer.pointwise.defined() ? layer.pointwise.size(1) : layer.depthwise.size(0);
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

Measured pointwise_conv(const at::Tensor& x, const at::Tensor& weight, bool measure) {
  TORCH_CHECK_VALUE(x.dim() == 4 && x.size(3) == weight.size(1), "pointwise_conv needs [B, H, W, ",
                    weight.size(1), "], not ", x.sizes());
  return run_filter(Filter::kLinear, {}, measure, {x, {}, {}, {}, weight});
}

Measured pool_3x3(const at::Tensor& x, Filter filter, int64_t stride, bool measure) {
  TORCH_CHECK_VALUE(x.dim() == 4, "pool_3x3 needs [B, H, W, C], not ", x.sizes());
  return run_filter(filter, {.size = 3, .stride = stride}, measure, {x, {}, {}, {}, {}});
}

}  // namespace tutti::ops
