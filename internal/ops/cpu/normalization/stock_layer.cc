#include <ATen/CPUFunctions.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>

#include "tutti/internal/ops/cpu/normalization/layer_rows.h"
#include "tutti/internal/ops/cpu/stock.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

// The sums of a longer row would lose digits.
constexpr int64_t kLongestRow = 1 << 13;

bool covers_layer_norm(const at::Tensor& x, at::IntArrayRef shape, const MaybeTensor& weight,
                       const MaybeTensor& bias) {
  return is_plain(x) && !shape.empty() && x.dim() >= std::ssize(shape) &&
         x.sizes().slice(x.dim() - shape.size()) == shape &&
         c10::multiply_integers(shape) <= kLongestRow && is_absent_or(weight, shape) &&
         is_absent_or(bias, shape);
}

NormalizedRows rows_between(int64_t begin, int64_t end, const at::Tensor& x,
                            const MaybeTensor& weight, const at::Tensor& means,
                            const at::Tensor& inverses) {
  const int64_t width = x.numel() / means.numel();
  return {end - begin,
          width,
          floats(x) + begin * width,
          floats(weight),
          floats(means) + begin,
          floats(inverses) + begin};
}

ThreeTensors fast_layer_norm(const at::Tensor& input, at::IntArrayRef shape,
                             const MaybeTensor& weight, const MaybeTensor& bias, double eps) {
  if (!covers_layer_norm(input, shape, weight, bias))
    return at::cpu::native_layer_norm(input, shape, weight, bias, eps);
  const at::Tensor x = input.contiguous(), y = at::empty(x.sizes(), x.options());
  at::DimVector leading(x.sizes());
  std::fill(leading.end() - shape.size(), leading.end(), 1);
  const at::Tensor means = at::empty(leading, x.options()),
                   inverses = at::empty(leading, x.options());
  const int64_t width = x.numel() / means.numel();
  for_ranges(means.numel(), 2 * width + 64, [&](int64_t begin, int64_t end) {
    normalize_rows(rows_between(begin, end, x, weight, means, inverses), floats(bias),
                   static_cast<float>(eps), floats(y) + begin * width);
  });
  return {y, means, inverses};
}

ThreeTensors fast_layer_norm_backward(const at::Tensor& gradient, const at::Tensor& input,
                                      at::IntArrayRef shape, const at::Tensor& means,
                                      const at::Tensor& inverses, const MaybeTensor& weight,
                                      const MaybeTensor& bias, std::array<bool, 3> wanted) {
  const int64_t width = c10::multiply_integers(shape);
  const auto has_rows = [&](const at::Tensor& t) {
    return is_plain(t) && t.is_contiguous() && t.numel() * width == input.numel();
  };
  if (!covers_layer_norm(input, shape, weight, bias) || !is_plain(gradient) ||
      gradient.sizes() != input.sizes() || !has_rows(means) || !has_rows(inverses)) {
    return at::cpu::native_layer_norm_backward(gradient, input, shape, means, inverses, weight,
                                               bias, wanted);
  }
  // Each part of so many rows has sums of its own, whatever the threads.
  constexpr int64_t kRowsInSum = 128;
  const int64_t rows = means.numel(), parts = (rows + kRowsInSum - 1) / kRowsInSum;
  const at::Tensor x = input.contiguous(), dy = gradient.contiguous();
  const at::Tensor dx = wanted[0] ? at::empty(x.sizes(), x.options()) : at::Tensor();
  const at::Tensor sums = at::zeros({parts, 2, width}, x.options());
  for_ranges(parts, 2 * kRowsInSum * width, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin, first = begin * kRowsInSum; part < end;
         ++part, first += kRowsInSum) {
      normalize_rows_back(
          rows_between(first, std::min(first + kRowsInSum, rows), x, weight, means, inverses),
          floats(dy) + first * width, wanted[0] ? floats(dx) + first * width : nullptr,
          floats(sums) + part * 2 * width);
    }
  });
  const auto total = [&](int64_t i) {
    return wanted[i + 1] ? sums.select(1, i).sum(0).view(shape) : at::Tensor();
  };
  return {dx, total(0), total(1)};
}

}  // namespace

void override_layer_norm(torch::Library& cpu) {
  cpu.impl("native_layer_norm", TORCH_FN(fast_layer_norm));
  cpu.impl("native_layer_norm_backward", TORCH_FN(fast_layer_norm_backward));
}

}  // namespace tutti::ops::cpu
