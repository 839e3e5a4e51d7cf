#include "tutti/internal/ops/cuda/device/gated_depthwise.h"

#include <ATen/Functions.h>

#include "tutti/internal/ops/cuda/launch.h"
#include "tutti/internal/ops/depthwise.h"

namespace tutti::ops::cuda {
namespace {

// `results` is the number of frames or taps that the kernel makes for each row and channel.
template <class Kernel>
at::Tensor run_gated(const GatedDepthwise& op, const Tensors& in, const at::Tensor& dy,
                     at::Tensor out, int64_t results) {
  const at::Tensor &x = in[GatedDepthwise::kX], &weight = in[GatedDepthwise::kWeight];
  const int64_t channels = weight.size(0), taps = weight.size(2);
  Launch launch(x.device());
  launch.run({.blocks = x.size(0) * divide_up(channels, kWarp) * divide_up(results, Kernel::kTile),
              .shared_bytes = Kernel::kSharedBytes},
             Kernel{{.x = launch.floats(x),
                     .weight = launch.floats(weight),
                     .dy = launch.floats(dy),
                     .out = launch.floats(out),
                     .padding = launch.data<bool>(op.padding),
                     .frames = x.size(1),
                     .channels = channels,
                     .taps = taps,
                     .centre = (taps - 1) / 2}});
  return out;
}

Tensors gated_forward(const GatedDepthwise& op, const Tensors& in) {
  const at::Tensor& x = in[GatedDepthwise::kX];
  const at::Tensor y = at::empty({x.size(0), x.size(1), x.size(2) / 2}, x.options());
  return {run_gated<GatedConvolve>(op, in, {}, y, x.size(1))};
}

Tensors gated_backward(const GatedDepthwise& op, const BackwardArguments& arguments) {
  const Tensors& in = arguments.inputs;
  const at::Tensor &x = in[GatedDepthwise::kX], &weight = in[GatedDepthwise::kWeight],
                   &dy = arguments.gradients[0];
  Tensors result(2);
  if (arguments.wanted[GatedDepthwise::kX]) {
    result[GatedDepthwise::kX] =
        run_gated<GatedConvolveBack>(op, in, dy, at::empty(x.sizes(), x.options()), x.size(1));
  }
  if (arguments.wanted[GatedDepthwise::kWeight]) {
    const at::Tensor by_row =
        at::empty({x.size(0), weight.size(0), 1, weight.size(2)}, x.options().dtype(at::kFloat));
    result[GatedDepthwise::kWeight] =
        run_gated<GatedTapSlopes>(op, in, dy, by_row, weight.size(2)).sum(0);
  }
  return result;
}

const GpuBackend<FusedKernel<GatedDepthwise>> kGatedDepthwise({gated_forward, gated_backward});

}  // namespace
}  // namespace tutti::ops::cuda
