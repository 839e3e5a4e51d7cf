// Chooses a method for each convolution in one or two dimensions. Ours work on LibTorch's default
// layout, which oneDNN must reorder on the way in and out.

#include <ATen/Parallel.h>
#include <ATen/TracerMode.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/convolution_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/empty.h>

#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

#include "tutti/internal/ops/stock/kernels.h"
#include "tutti/internal/ops/stock/unfolded.h"
#include "tutti/internal/ops/stock/vectors/channel_windows.h"
#include "tutti/internal/ops/stock/vectors/dense_windows.h"

namespace tutti::ops::stock {
namespace {

enum class Method : uint8_t { kLibTorch, kDepthwise, kDense, kUnfolded };

bool suits_dense(const cpu::Sliding& s) {
  // The channels should fill the vectors, and the pixels pay for rearranging the weights.
  const int64_t depth = s.channels * s.taps();
  if (s.taps() == 1 || s.channels < 16 || s.out_channels < 16 || s.outputs() < 16 ||
      s.images * s.outputs() < 256 || depth * s.out_channels > (1 << 20) ||
      !cpu::has_small_tiles(s)) {
    return false;
  }
  // With a stride, the input's gradient is unfolded.
  return s.is_reversible() ? cpu::has_small_tiles(s.reversed()) : depth * s.outputs() <= (1 << 20);
}

bool suits_unfolding(const cpu::Sliding& s) {
  // With more weights the products outweigh oneDNN's reordering, and with more taps our copying
  // does.
  const int64_t depth = s.channels * s.taps();
  if (depth * s.out_channels > (1 << 18) || (s.taps() > 1 && depth > 320)) return false;
  // The windows should stay in the cache, and fill the product's vectors.
  return s.outputs() >= 32 && (s.is_pointwise() || depth * s.outputs() <= (1 << 18));
}

struct Plan {
  Plan(const at::Tensor& x, const at::Tensor& weight, at::IntArrayRef stride,
       at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
       at::IntArrayRef output_padding, int64_t groups) {
    const int64_t axes = x.dim() - 2;
    const auto fits = [&](at::IntArrayRef values) {
      return values.size() == 1 || std::ssize(values) == axes;
    };
    if ((axes != 1 && axes != 2) || weight.dim() != x.dim() || !is_planar(x) ||
        !is_planar(weight) || transposed || !fits(stride) || !fits(padding) || !fits(dilation) ||
        !fits(output_padding) || output_padding.front() != 0 || output_padding.back() != 0 ||
        weight.size(1) * groups != x.size(1)) {
      return;
    }
    // LibTorch adds an axis before it looks at the layout.
    if (axes == 1 && !is_planar(weight.unsqueeze(2))) return;
    shape = {x.size(0),
             x.size(1),
             weight.size(0),
             {},
             {x.size(-1), weight.size(-1), stride.back(), padding.back(), dilation.back()}};
    if (axes == 2) shape.rows = {x.size(2), weight.size(2), stride[0], padding[0], dilation[0]};
    if (!shape.rows.is_valid() || !shape.columns.is_valid()) return;
    out_sizes = {shape.images, shape.out_channels, shape.columns.outputs()};
    if (axes == 2) out_sizes.insert(out_sizes.begin() + 2, shape.rows.outputs());
    if (groups == 1) {
      if (suits_unfolding(shape)) method = Method::kUnfolded;
      if (suits_dense(shape)) method = Method::kDense;
    } else if (groups == shape.channels && groups == shape.out_channels &&
               shape.has_small_planes()) {
      method = Method::kDepthwise;
    }
  }

  void forward(const float* x, const float* weight, const float* bias, float* y) const {
    if (method == Method::kDense)
      return cpu::dense(shape, x, weight, false, bias, y, at::get_num_threads());
    method == Method::kDepthwise ? cpu::depthwise(shape, x, weight, false, bias, y)
                                 : unfolded(shape, x, weight, bias, y);
  }

  void input_gradient(const float* dy, const float* weight, float* dx) const {
    if (method == Method::kDense && shape.is_reversible())
      return cpu::dense(shape.reversed(), dy, weight, true, nullptr, dx, at::get_num_threads());
    method == Method::kDepthwise ? cpu::depthwise_input_gradient(shape, dy, weight, dx)
                                 : unfolded_input_gradient(shape, dy, weight, dx);
  }

  void weight_gradient(const float* x, const float* dy, float* dweight) const {
    if (method == Method::kDense)
      return cpu::dense_weight_gradient(shape, x, dy, dweight, at::get_num_threads());
    method == Method::kDepthwise ? cpu::depthwise_weight_gradient(shape, x, dy, dweight)
                                 : unfolded_weight_gradient(shape, x, dy, dweight);
  }

  Method method = Method::kLibTorch;
  cpu::Sliding shape{};
  std::vector<int64_t> out_sizes;
};

at::Tensor fast_convolution(const at::Tensor& x, const at::Tensor& weight, const MaybeTensor& bias,
                            at::IntArrayRef stride, at::IntArrayRef padding,
                            at::IntArrayRef dilation, bool transposed,
                            at::IntArrayRef output_padding, int64_t groups) {
  const Plan plan(x, weight, stride, padding, dilation, transposed, output_padding, groups);
  // TorchScript's tracer does not record this operator, but the one that LibTorch's kernel calls.
  if (plan.method != Method::kLibTorch && is_vector_or_absent(bias, weight.size(0)) &&
      !at::tracer::impl::is_dispatch_enabled()) {
    at::Tensor y = at::empty(plan.out_sizes, x.options());
    plan.forward(floats(x.contiguous()), floats(weight.contiguous()), floats(bias), floats(y));
    return y;
  }
  return at::compositeexplicitautograd::convolution(x, weight, bias, stride, padding, dilation,
                                                    transposed, output_padding, groups);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> fast_convolution_backward(
    const at::Tensor& gradient, const at::Tensor& x, const at::Tensor& weight,
    at::OptionalIntArrayRef bias_sizes, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation, bool transposed, at::IntArrayRef output_padding, int64_t groups,
    std::array<bool, 3> wanted) {
  const Plan plan(x, weight, stride, padding, dilation, transposed, output_padding, groups);
  if (plan.method != Method::kLibTorch && is_plain(gradient) &&
      gradient.sizes() == plan.out_sizes) {
    const at::Tensor dy = gradient.contiguous();
    const at::Tensor dx = wanted[0] ? at::empty(x.sizes(), x.options()) : at::Tensor();
    const at::Tensor dweight = wanted[1] ? at::empty(weight.sizes(), x.options()) : at::Tensor();
    if (wanted[1]) plan.weight_gradient(floats(x.contiguous()), floats(dy), floats(dweight));
    if (wanted[0]) plan.input_gradient(floats(dy), floats(weight.contiguous()), floats(dx));
    return {dx, dweight, wanted[2] ? dy.flatten(2).sum(at::IntArrayRef{0, 2}) : at::Tensor()};
  }
  return at::compositeexplicitautograd::convolution_backward(gradient, x, weight, bias_sizes,
                                                             stride, padding, dilation, transposed,
                                                             output_padding, groups, wanted);
}

}  // namespace

void override_convolution(torch::Library& cpu) {
  cpu.impl("convolution", TORCH_FN(fast_convolution));
  cpu.impl("convolution_backward", TORCH_FN(fast_convolution_backward));
}

}  // namespace tutti::ops::stock
