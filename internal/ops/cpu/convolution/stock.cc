#include "tutti/internal/ops/cpu/stock.h"

#include <ATen/TracerMode.h>
#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/convolution_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "tutti/internal/ops/cpu/convolution/convolver.h"

namespace tutti::ops::cpu {
namespace {

// A call of ATen's operator. A transposed one is the input's gradient of the convolution from its
// result to its x.
struct ConvolutionCall {
  ConvolutionCall(const at::Tensor& x, const at::Tensor& weight, at::IntArrayRef stride,
                  at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                  at::IntArrayRef further, int64_t groups) {
    const int64_t count = x.dim() - 2;
    const auto fits = [&](at::IntArrayRef values) {
      return values.size() == 1 || std::ssize(values) == count;
    };
    if (count < 1 || count > 3 || weight.dim() != x.dim() || !is_plain(x) || !is_plain(weight) ||
        !std::ranges::all_of(std::array{stride, padding, dilation, further}, fits) ||
        (transposed ? groups != 1 || weight.size(0) != x.size(1)
                    : weight.size(1) * groups != x.size(1))) {
      return;
    }
    out_sizes = {x.size(0), weight.size(transposed ? 1 : 0)};
    std::array<Axis, 3> axes;
    for (int64_t i = 0; i < count; ++i) {
      const auto of = [&](at::IntArrayRef values) { return values[values.size() == 1 ? 0 : i]; };
      Axis& axis = axes[3 - count + i] = {x.size(2 + i), weight.size(2 + i), of(stride),
                                          of(padding), of(dilation)};
      if (transposed)
        axis.inputs =
            (axis.inputs - 1) * axis.stride - 2 * axis.padding + axis.reach() + 1 + of(further);
      if (!axis.is_valid() || of(further) < 0 || of(further) >= (transposed ? axis.stride : 1))
        return;
      out_sizes.push_back(transposed ? axis.inputs : axis.outputs());
    }
    // LibTorch adds an axis to a sequence's weight before it looks at the layout.
    const bool planar = is_planar(x) && is_planar(count == 1 ? weight.unsqueeze(2) : weight);
    if (!planar && count != 2) return;
    if (!planar) format = at::MemoryFormat::ChannelsLast;
    convolver = {
        {x.size(0), weight.size(1) * groups, weight.size(0), axes[0], axes[1], axes[2], !planar},
        groups};
    // oneDNN's dense convolutions are as fast as ours if it need not reorder the images.
    if (!planar && !convolver.is_depthwise()) convolver = {};
  }

  at::Tensor empty(at::IntArrayRef sizes) const {
    return at::empty(sizes, at::TensorOptions(at::kFloat), format);
  }

  Convolver convolver;
  at::DimVector out_sizes;
  at::MemoryFormat format = at::MemoryFormat::Contiguous;
};

at::Tensor fast_convolution(const at::Tensor& x, const at::Tensor& weight, const MaybeTensor& bias,
                            at::IntArrayRef stride, at::IntArrayRef padding,
                            at::IntArrayRef dilation, bool transposed,
                            at::IntArrayRef output_padding, int64_t groups) {
  const ConvolutionCall call(x, weight, stride, padding, dilation, transposed, output_padding,
                             groups);
  // TorchScript's tracer does not record this operator, but the one that LibTorch's kernel calls.
  if (!call.convolver || !is_absent_or(bias, call.out_sizes[1]) ||
      at::tracer::impl::is_dispatch_enabled()) {
    return at::compositeexplicitautograd::convolution(x, weight, bias, stride, padding, dilation,
                                                      transposed, output_padding, groups);
  }
  at::Tensor y = call.empty(call.out_sizes);
  (call.convolver.*(transposed ? &Convolver::transpose : &Convolver::convolve))(
      floats(x.contiguous(call.format)), floats(weight.contiguous()), floats(bias), floats(y));
  return y;
}

ThreeTensors fast_convolution_backward(const at::Tensor& gradient, const at::Tensor& x,
                                       const at::Tensor& weight, at::OptionalIntArrayRef bias_sizes,
                                       at::IntArrayRef stride, at::IntArrayRef padding,
                                       at::IntArrayRef dilation, bool transposed,
                                       at::IntArrayRef output_padding, int64_t groups,
                                       std::array<bool, 3> wanted) {
  const ConvolutionCall call(x, weight, stride, padding, dilation, transposed, output_padding,
                             groups);
  if (!call.convolver || !is_plain(gradient) ||
      gradient.sizes() != at::IntArrayRef(call.out_sizes)) {
    return at::compositeexplicitautograd::convolution_backward(
        gradient, x, weight, bias_sizes, stride, padding, dilation, transposed, output_padding,
        groups, wanted);
  }
  const at::Tensor dy = gradient.contiguous(call.format);
  const at::Tensor dx = wanted[0] ? call.empty(x.sizes()) : at::Tensor(),
                   dweight = wanted[1] ? call.empty(weight.sizes()) : at::Tensor();
  const at::Tensor dbias = wanted[2] ? dy.flatten(2).sum(at::IntArrayRef{0, 2}) : at::Tensor();
  if (wanted[1]) {
    const at::Tensor dense = x.contiguous(call.format);
    call.convolver.weight_gradient(floats(transposed ? dy : dense), floats(transposed ? dense : dy),
                                   floats(dweight));
  }
  if (wanted[0])
    (call.convolver.*(transposed ? &Convolver::convolve : &Convolver::transpose))(
        floats(dy), floats(weight.contiguous()), nullptr, floats(dx));
  return {dx, dweight, dbias};
}

}  // namespace

void override_convolution(torch::Library& cpu) {
  cpu.impl("convolution", TORCH_FN(fast_convolution));
  cpu.impl("convolution_backward", TORCH_FN(fast_convolution_backward));
}

}  // namespace tutti::ops::cpu
