#include "tutti/internal/ops/cpu/stock.h"

#include <ATen/CPUFunctions.h>
#include <ATen/ops/empty.h>

#include <cmath>

#include "tutti/internal/ops/cpu/softmax/rows.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

bool has_rows(const at::Tensor& x, int64_t axis) {
  return is_plain(x) && x.dim() > 0 && (axis == -1 || axis == x.dim() - 1);
}

// A new tensor like `x`, which `work(offset, size, row)` fills row by row.
at::Tensor by_rows(const at::Tensor& x, c10::function_ref<void(int64_t, int64_t, float*)> work) {
  at::Tensor out = at::empty(x.sizes(), x.options());
  float* to = floats(out);
  const int64_t size = x.size(-1);
  for_ranges(x.numel() / size, 4 * size + 128, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) work(row * size, size, to + row * size);
  });
  return out;
}

template <bool kLog>
at::Tensor fast_softmax(const at::Tensor& x, int64_t axis, bool widens) {
  if (!has_rows(x, axis) || widens)
    return kLog ? at::cpu::_log_softmax(x, axis, widens) : at::cpu::_softmax(x, axis, widens);
  const at::Tensor dense = x.contiguous();
  return by_rows(x, [from = floats(dense)](int64_t offset, int64_t size, float* y) {
    const Exponentials terms = exponentiate(from + offset, size, kLog ? nullptr : y);
    if (kLog) return shift_row(from + offset, size, terms.most, std::log(terms.sum), 1, y);
    shift_row(y, size, 0, 0, 1 / terms.sum, y);
  });
}

template <bool kLog>
at::Tensor fast_softmax_backward(const at::Tensor& gradient, const at::Tensor& result, int64_t axis,
                                 at::ScalarType type) {
  if (!has_rows(result, axis) || !is_plain(gradient) || gradient.sizes() != result.sizes() ||
      type != at::kFloat) {
    return kLog ? at::cpu::_log_softmax_backward_data(gradient, result, axis, type)
                : at::cpu::_softmax_backward_data(gradient, result, axis, type);
  }
  const at::Tensor slopes = gradient.contiguous(), values = result.contiguous();
  return by_rows(
      result, [dy = floats(slopes), y = floats(values)](int64_t offset, int64_t size, float* dx) {
        const float sum = sum_row(dy + offset, kLog ? nullptr : y + offset, size);
        if (kLog) return scaled_softmax(y + offset, size, 0, -sum, dy + offset, dx);
        softmax_back(y + offset, dy + offset, size, sum, 1, dx);
      });
}

}  // namespace

void override_softmax(torch::Library& cpu) {
  cpu.impl("_softmax", TORCH_FN(fast_softmax<false>));
  cpu.impl("_log_softmax", TORCH_FN(fast_softmax<true>));
  cpu.impl("_softmax_backward_data", TORCH_FN(fast_softmax_backward<false>));
  cpu.impl("_log_softmax_backward_data", TORCH_FN(fast_softmax_backward<true>));
}

}  // namespace tutti::ops::cpu
