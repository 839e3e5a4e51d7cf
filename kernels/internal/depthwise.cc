#include "tutti/kernels/internal/depthwise.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstdint>

#include "tutti/kernels/internal/depthwise_rows.h"
#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Each of the two is linear in both arguments, and their gradients are made of each other.
at::Tensor convolve(const at::Tensor& x, const at::Tensor& taps, int64_t centre);

// `other` is the taps, or a tensor like x. Fills `result` row by row.
void for_rows(decltype(convolve_frames) kernel, const at::Tensor& x, const at::Tensor& other,
              int64_t taps, int64_t centre, const at::Tensor& result) {
  const DepthwiseShape shape{x.size(1), x.size(2), taps, centre};
  const int64_t size = shape.frames * shape.channels;
  const at::Tensor dense = x.contiguous();
  const at::Tensor dense_other = other.contiguous();
  const int64_t other_stride = other.dim() == 3 ? size : 0;
  const float* in = dense.data_ptr<float>();
  const float* second = dense_other.data_ptr<float>();
  float* out = result.data_ptr<float>();
  for_ranges(x.size(0), size * taps / 4, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      kernel(shape, in + b * size, second + b * other_stride, out + b * result.stride(0));
    }
  });
}

at::Tensor convolve_back(const at::Tensor& gradient, const at::Tensor& taps, int64_t centre) {
  return convolve(gradient, taps.flip(0), taps.size(0) - 1 - centre);
}

struct Correlate : torch::autograd::Function<Correlate> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& gradient, int64_t taps, int64_t centre) {
    context->save_for_backward({x, gradient});
    context->saved_data["centre"] = centre;
    // Row by row and then summed, so that the threads do not decide the order.
    const at::Tensor rows = at::empty({x.size(0), taps, x.size(2)}, x.options());
    for_rows(correlate_frames, x, gradient, taps, centre, rows);
    return rows.sum(0);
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
    at::Tensor result = at::empty(x.sizes(), x.options());
    for_rows(convolve_frames, x, taps, taps.size(0), centre, result);
    return result;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const int64_t centre = context->saved_data["centre"].toInt();
    return {convolve_back(gradients[0], saved[1], centre),
            Correlate::apply(saved[0], gradients[0], saved[1].size(0), centre),
            {}};
  }
};

at::Tensor convolve(const at::Tensor& x, const at::Tensor& taps, int64_t centre) {
  return Convolve::apply(x, taps, centre);
}

}  // namespace

at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight) {
  const int64_t taps = weight.size(2);
  if (x.is_cpu() && weight.is_cpu() && x.scalar_type() == at::kFloat &&
      weight.scalar_type() == at::kFloat) {
    return convolve(x, weight.squeeze(1).t(), (taps - 1) / 2);
  }
  const at::Tensor y = at::conv1d(x.transpose(1, 2), weight, /*bias=*/{}, /*stride=*/1,
                                  /*padding=*/taps / 2, /*dilation=*/1, /*groups=*/x.size(2));
  return y.narrow(2, 1 - taps % 2, x.size(1)).transpose(1, 2);
}

}  // namespace tutti::kernels::internal
