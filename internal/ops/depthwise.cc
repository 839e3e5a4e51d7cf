#include "tutti/internal/ops/depthwise.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <cstdint>

#include "tutti/internal/ops/backends.h"

namespace tutti::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Each of the two is linear in both arguments, and their gradients are made of each other.
at::Tensor convolve(const at::Tensor& x, const at::Tensor& taps, int64_t centre);
at::Tensor correlate(const at::Tensor& x, const at::Tensor& gradient, int64_t taps, int64_t centre);

at::Tensor convolve_back(const at::Tensor& gradient, const at::Tensor& taps, int64_t centre) {
  return convolve(gradient, taps.flip(0), taps.size(0) - 1 - centre);
}

struct Correlate : torch::autograd::Function<Correlate> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& gradient, int64_t taps, int64_t centre) {
    context->save_for_backward({x, gradient});
    context->saved_data["centre"] = centre;
    return Backend<DepthwiseKernel>::chosen_for(x).correlate(x, gradient, taps, centre);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const int64_t centre = context->saved_data["centre"].toInt();
    return {convolve_back(saved[1], gradients[0], centre),
            convolve(saved[0], gradients[0], centre),
            {},
            {}};
  }
};

struct Convolve : torch::autograd::Function<Convolve> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& taps,
                            int64_t centre) {
    context->save_for_backward({x, taps});
    context->saved_data["centre"] = centre;
    return Backend<DepthwiseKernel>::chosen_for(x).convolve(x, taps, centre);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const int64_t centre = context->saved_data["centre"].toInt();
    return {convolve_back(gradients[0], saved[1], centre),
            correlate(saved[0], gradients[0], saved[1].size(0), centre),
            {}};
  }
};

// What lies under each tap, [B, T, C, taps]. It serves gradients that have a tangent.
at::Tensor windows_of(const at::Tensor& x, int64_t taps, int64_t centre) {
  return at::constant_pad_nd(x, {0, 0, centre, taps - 1 - centre}).unfold(1, taps, 1);
}

at::Tensor convolve(const at::Tensor& x, const at::Tensor& taps, int64_t centre) {
  if (torch::autograd::isFwGradDefined(x) || torch::autograd::isFwGradDefined(taps))
    return windows_of(x, taps.size(0), centre).mul(taps.t()).sum(3);
  return Convolve::apply(x, taps, centre);
}

at::Tensor correlate(const at::Tensor& x, const at::Tensor& gradient, int64_t taps,
                     int64_t centre) {
  if (torch::autograd::isFwGradDefined(gradient))
    return windows_of(x, taps, centre).mul(gradient.unsqueeze(3)).sum(at::IntArrayRef{0, 1}).t();
  return Correlate::apply(x, gradient, taps, centre);
}

}  // namespace

at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight) {
  const int64_t taps = weight.size(2);
  if (Backend<DepthwiseKernel>::choose({x, weight})) {
    return convolve(x, weight.squeeze(1).t(), (taps - 1) / 2);
  }
  const at::Tensor y = at::conv1d(x.transpose(1, 2), weight, /*bias=*/{}, /*stride=*/1,
                                  /*padding=*/taps / 2, /*dilation=*/1, /*groups=*/x.size(2));
  return y.narrow(2, 1 - taps % 2, x.size(1)).transpose(1, 2);
}

Tensors GatedDepthwise::reference(const Tensors& in) const {
  return {depthwise_conv1d(at::glu(in[kX], 2).masked_fill(padding.unsqueeze(2), 0), in[kWeight])};
}

at::Tensor gated_depthwise_conv1d(const at::Tensor& x, const at::Tensor& padding,
                                  const at::Tensor& weight) {
  TORCH_CHECK_VALUE(
      padding.dim() == 2 && weight.dim() == 3 && weight.size(1) == 1 &&
          x.sizes() == at::IntArrayRef({padding.size(0), padding.size(1), 2 * weight.size(0)}),
      "gated_depthwise_conv1d: ", x.sizes(), " does not fit the padding ", padding.sizes(),
      " and the weight ", weight.sizes());
  return run_fused(GatedDepthwise{padding.contiguous()}, {x, weight})[0];
}

}  // namespace tutti::ops
