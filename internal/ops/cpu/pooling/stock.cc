// LibTorch pools its default layout one value at a time.

#include <ATen/ops/avg_pool2d_backward_cpu_dispatch.h>
#include <ATen/ops/avg_pool2d_cpu_dispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/max_pool2d_with_indices_cpu_dispatch.h>

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "tutti/internal/ops/cpu/convolution/depthwise.h"
#include "tutti/internal/ops/cpu/stock.h"

namespace tutti::ops::cpu {
namespace {

std::optional<Sliding> pooling_shape(const at::Tensor& x, at::IntArrayRef size,
                                     at::IntArrayRef stride, at::IntArrayRef padding, bool ceil) {
  if (stride.empty()) stride = size;
  const auto is_pair = [](at::IntArrayRef values) {
    return values.size() == 1 || values.size() == 2;
  };
  if (ceil || x.dim() != 4 || !is_planar(x) || x.size(1) < 4 || !is_pair(size) ||
      !is_pair(stride) || !is_pair(padding)) {
    return std::nullopt;
  }
  const Sliding shape{x.size(0),
                      x.size(1),
                      x.size(1),
                      {},
                      {x.size(2), size.front(), stride.front(), padding.front()},
                      {x.size(3), size.back(), stride.back(), padding.back()}};
  const auto fits = [](const Axis& axis) {
    return axis.is_valid() && axis.padding <= axis.taps / 2;
  };
  return fits(shape.rows) && fits(shape.columns) && shape.has_small_planes() ? std::optional(shape)
                                                                             : std::nullopt;
}

std::vector<int64_t> pooled_sizes(const Sliding& s) {
  return {s.images, s.channels, s.rows.outputs(), s.columns.outputs()};
}

std::tuple<at::Tensor, at::Tensor> fast_max_pool(const at::Tensor& x, at::IntArrayRef size,
                                                 at::IntArrayRef stride, at::IntArrayRef padding,
                                                 at::IntArrayRef dilation, bool ceil) {
  const auto shape = pooling_shape(x, size, stride, padding, ceil);
  if (!shape || !(dilation.equals({1}) || dilation.equals({1, 1})))
    return at::cpu::max_pool2d_with_indices(x, size, stride, padding, dilation, ceil);
  const at::Tensor y = at::empty(pooled_sizes(*shape), x.options());
  const at::Tensor indices = at::empty(y.sizes(), at::kLong);
  max_pool(*shape, floats(x.contiguous()), floats(y), indices.data_ptr<int64_t>());
  return {y, indices};
}

// If every window has the same divisor, an average is a depthwise convolution with these weights.
std::vector<float> averaging_weights(const std::optional<Sliding>& s, bool counts_padding,
                                     std::optional<int64_t> divisor) {
  if (!s || s->outputs() < 4 || divisor ||
      (!counts_padding && s->rows.padding + s->columns.padding > 0))
    return {};
  std::vector<float> weights(s->channels * s->taps(), 1 / static_cast<float>(s->taps()));
  return weights;
}

at::Tensor fast_average_pool(const at::Tensor& x, at::IntArrayRef size, at::IntArrayRef stride,
                             at::IntArrayRef padding, bool ceil, bool counts_padding,
                             std::optional<int64_t> divisor) {
  const auto shape = pooling_shape(x, size, stride, padding, ceil);
  const auto weights = averaging_weights(shape, counts_padding, divisor);
  if (!shape || weights.empty())
    return at::cpu::avg_pool2d(x, size, stride, padding, ceil, counts_padding, divisor);
  at::Tensor y = at::empty(pooled_sizes(*shape), x.options());
  depthwise(*shape, floats(x.contiguous()), weights.data(), nullptr, floats(y));
  return y;
}

at::Tensor fast_average_pool_backward(const at::Tensor& dy, const at::Tensor& x,
                                      at::IntArrayRef size, at::IntArrayRef stride,
                                      at::IntArrayRef padding, bool ceil, bool counts_padding,
                                      std::optional<int64_t> divisor) {
  const auto shape = pooling_shape(x, size, stride, padding, ceil);
  const auto weights = averaging_weights(shape, counts_padding, divisor);
  if (!shape || weights.empty() || !is_plain(dy) || dy.sizes() != pooled_sizes(*shape))
    return at::cpu::avg_pool2d_backward(dy, x, size, stride, padding, ceil, counts_padding,
                                        divisor);
  at::Tensor dx = at::empty(x.sizes(), x.options());
  depthwise_input_gradient(*shape, floats(dy.contiguous()), weights.data(), floats(dx));
  return dx;
}

}  // namespace

void override_pooling(torch::Library& cpu) {
  cpu.impl("max_pool2d_with_indices", TORCH_FN(fast_max_pool));
  cpu.impl("avg_pool2d", TORCH_FN(fast_average_pool));
  cpu.impl("avg_pool2d_backward", TORCH_FN(fast_average_pool_backward));
}

}  // namespace tutti::ops::cpu
