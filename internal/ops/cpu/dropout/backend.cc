#include <ATen/Functions.h>

#include "tutti/internal/ops/cpu/dropout/rows.h"
#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/dropout.h"

namespace tutti::ops::cpu {
namespace {

// Calls `work(row, offset of its first element)`.
void for_dropped_rows(const Dropout& op, const at::Tensor& x,
                      c10::function_ref<void(const DroppedRow&, int64_t)> work) {
  const int64_t size = x.numel() / x.size(0);
  const auto scale = static_cast<float>(op.weight / (1 - op.p));
  for_ranges(x.size(0), size, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      work({size, op.keys.empty() ? 0 : op.keys[b], least_kept_hash(op.p), scale, op.silu},
           b * size);
    }
  });
}

Tensors dropout_forward(const Dropout& op, const Tensors& in) {
  const at::Tensor &x = in[Dropout::kX], &base = in[Dropout::kBase];
  const at::Tensor out = at::empty(x.sizes(), x.options());
  for_dropped_rows(op, x, [&](const DroppedRow& row, int64_t at) {
    drop_row(row, floats(x) + at, base.defined() ? floats(base) + at : nullptr, floats(out) + at);
  });
  return {out};
}

Tensors dropout_backward(const Dropout& op, const BackwardArguments& arguments) {
  const at::Tensor &x = arguments.inputs[Dropout::kX], &dy = arguments.gradients[0];
  const at::Tensor dx = at::empty(x.sizes(), x.options());
  for_dropped_rows(op, x, [&](const DroppedRow& row, int64_t at) {
    drop_row_back(row, floats(x) + at, floats(dy) + at, floats(dx) + at);
  });
  return {dx, arguments.wanted[Dropout::kBase] ? dy : at::Tensor()};
}

const Backend<FusedKernel<Dropout>> kDropout(c10::kCPU, {dropout_forward, dropout_backward});

}  // namespace
}  // namespace tutti::ops::cpu
