#include <ATen/Functions.h>

#include <algorithm>

#include "tutti/internal/ops/convolution.h"
#include "tutti/internal/ops/cpu/activation/curves.h"
#include "tutti/internal/ops/cpu/convolution/convolver.h"
#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/depthwise.h"

namespace tutti::ops::cpu {
namespace {

Sliding shape_of(const Convolution& op, const Tensors& in) {
  const at::Tensor &x = in[Convolution::kX], &weight = in[Convolution::kWeight];
  const auto axis = [&](int64_t i) {
    return Axis{x.size(1 + i), weight.size(2 + i), op.stride, op.padding};
  };
  return {x.size(0), x.size(3), weight.size(0), {}, axis(0), axis(1), /*channels_last=*/true};
}

bool suits_convolution(const Convolution& op, const Tensors& in) {
  return static_cast<bool>(Convolver(shape_of(op, in), op.groups));
}

Tensors convolution_forward(const Convolution& op, const Tensors& in) {
  const Sliding s = shape_of(op, in);
  const at::Tensor y =
      at::empty({s.images, s.rows.outputs(), s.columns.outputs(), s.out_channels}, in[0].options());
  Convolver(s, op.groups)
      .convolve(floats(in[Convolution::kX]), floats(in[Convolution::kWeight]),
                floats(in[Convolution::kBias]), floats(y));
  return {y};
}

// Those of x and the weight, which are the first two inputs of both operators.
Tensors convolution_gradients(const Convolver& convolver, const at::Tensor& x,
                              const BackwardArguments& arguments) {
  const at::Tensor &weight = arguments.inputs[1], &dy = arguments.gradients[0];
  Tensors d(2);
  if (arguments.wanted[0])
    convolver.transpose(floats(dy), floats(weight), nullptr, floats(d[0] = at::empty_like(x)));
  if (arguments.wanted[1])
    convolver.weight_gradient(floats(x), floats(dy), floats(d[1] = at::empty_like(weight)));
  return d;
}

Tensors convolution_backward(const Convolution& op, const BackwardArguments& arguments) {
  Tensors d = convolution_gradients({shape_of(op, arguments.inputs), op.groups},
                                    arguments.inputs[Convolution::kX], arguments);
  d.push_back(arguments.wanted[Convolution::kBias] ? arguments.gradients[0].flatten(0, 2).sum(0)
                                                   : at::Tensor());
  return d;
}

Convolver gated_convolver(const Tensors& in) {
  const at::Tensor &x = in[GatedDepthwise::kX], &weight = in[GatedDepthwise::kWeight];
  const int64_t channels = weight.size(0), taps = weight.size(2);
  const Axis frames{
      .inputs = x.size(1), .taps = taps, .padding = (taps - 1) / 2, .further = 1 - taps % 2};
  return {{x.size(0), channels, channels, {}, {}, frames, /*channels_last=*/true}, channels};
}

bool suits_gated(const GatedDepthwise& /*op*/, const Tensors& in) {
  return static_cast<bool>(gated_convolver(in));
}

// A tensor [B, T, size] that is zero in the padding. `work(frame, row)` fills the rest.
at::Tensor by_frames(const GatedDepthwise& op, int64_t size,
                     c10::function_ref<void(int64_t, float*)> work) {
  at::Tensor out = at::empty({op.padding.size(0), op.padding.size(1), size}, at::kFloat);
  const bool* padding = op.padding.data_ptr<bool>();
  float* rows = floats(out);
  for_ranges(op.padding.numel(), 4 * size, [&](int64_t begin, int64_t end) {
    for (int64_t frame = begin; frame < end; ++frame) {
      if (padding[frame]) {
        std::fill_n(rows + frame * size, size, 0.0F);
      } else {
        work(frame, rows + frame * size);
      }
    }
  });
  return out;
}

at::Tensor gated_frames(const GatedDepthwise& op, const at::Tensor& x) {
  const int64_t size = x.size(2) / 2;
  return by_frames(op, size, [&, from = floats(x)](int64_t frame, float* row) {
    gate(from + 2 * frame * size, size, row);
  });
}

Tensors gated_forward(const GatedDepthwise& op, const Tensors& in) {
  const at::Tensor gated = gated_frames(op, in[GatedDepthwise::kX]), y = at::empty_like(gated);
  gated_convolver(in).convolve(floats(gated), floats(in[GatedDepthwise::kWeight]), nullptr,
                               floats(y));
  return {y};
}

Tensors gated_backward(const GatedDepthwise& op, const BackwardArguments& arguments) {
  const at::Tensor& x = arguments.inputs[GatedDepthwise::kX];
  Tensors d =
      convolution_gradients(gated_convolver(arguments.inputs), gated_frames(op, x), arguments);
  if (!d[0].defined()) return d;
  const int64_t size = x.size(2) / 2;
  d[0] = by_frames(op, 2 * size,
                   [size, from = floats(x), dy = floats(d[0])](int64_t frame, float* row) {
                     gate_back(from + 2 * frame * size, dy + frame * size, size, row);
                   });
  return d;
}

const Backend<FusedKernel<Convolution>> kConvolution(c10::kCPU,
                                                     {convolution_forward, convolution_backward,
                                                      suits_convolution});
const Backend<FusedKernel<GatedDepthwise>> kGatedDepthwise(c10::kCPU,
                                                           {gated_forward, gated_backward,
                                                            suits_gated});

}  // namespace
}  // namespace tutti::ops::cpu
