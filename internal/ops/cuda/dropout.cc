#include "tutti/internal/ops/dropout.h"

#include <ATen/Functions.h>

#include <algorithm>

#include "tutti/internal/ops/cuda/device/dropout.h"
#include "tutti/internal/ops/cuda/launch.h"

namespace tutti::ops::cuda {
namespace {

// With `dy`, the gradient.
at::Tensor drop(const Dropout& op, const at::Tensor& x, const at::Tensor& base,
                const at::Tensor& dy) {
  at::Tensor out = at::empty(
      x.sizes(), x.options().dtype(base.defined() ? at::result_type(x, base) : x.scalar_type()));
  const int64_t rows = op.keys.empty() ? 1 : x.size(0), row_size = x.numel() / rows;
  for (int64_t row = 0; row < rows; row += DropRows::kMostRows) {
    Launch launch(x.device());
    DropRows kernel{.x = launch.floats(x),
                    .base = launch.floats(base),
                    .dy = launch.floats(dy),
                    .out = launch.floats(out),
                    .first = row * row_size,
                    .rows = std::min<int64_t>(DropRows::kMostRows, rows - row),
                    .row_size = row_size,
                    .least = least_kept_hash(op.p),
                    .scale = static_cast<float>(op.weight / (1 - op.p)),
                    .silu = op.silu,
                    .keys = {}};
    if (!op.keys.empty()) std::copy_n(op.keys.begin() + row, kernel.rows, kernel.keys);
    launch.run(thread_for_each_run(kernel.rows, row_size), kernel);
  }
  return out;
}

Tensors dropout_forward(const Dropout& op, const Tensors& in) {
  return {drop(op, in[Dropout::kX], in[Dropout::kBase], {})};
}

Tensors dropout_backward(const Dropout& op, const BackwardArguments& arguments) {
  const at::Tensor& dy = arguments.gradients[0];
  return {drop(op, arguments.inputs[Dropout::kX], {}, dy),
          arguments.wanted[Dropout::kBase] ? dy : at::Tensor()};
}

const GpuBackend<FusedKernel<Dropout>> kDropout({dropout_forward, dropout_backward});

}  // namespace
}  // namespace tutti::ops::cuda
