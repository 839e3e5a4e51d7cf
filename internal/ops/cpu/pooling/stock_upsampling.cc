// LibTorch enlarges small images by way of channels last, and adds the gradient one value at a
// time.

#include <ATen/CPUFunctions.h>
#include <ATen/ops/empty.h>

#include <cstdint>
#include <optional>

#include "tutti/internal/ops/cpu/stock.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

using Scale = std::optional<double>;

bool is_doubling(at::IntArrayRef from, at::IntArrayRef to, Scale down, Scale across) {
  return from.size() == 4 && to.equals({2 * from[2], 2 * from[3]}) && down.value_or(2) == 2 &&
         across.value_or(2) == 2;
}

// Calls `work(a row of the small images, the first of its two in the large ones)`.
template <class Work>
void for_row_pairs(const at::Tensor& small, const at::Tensor& large, const Work& work) {
  const int64_t width = small.size(3);
  float *coarse = floats(small), *fine = floats(large);
  for_ranges(small.numel() / width, 4 * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) work(coarse + row * width, fine + 4 * row * width);
  });
}

at::Tensor fast_upsample(const at::Tensor& x, at::IntArrayRef size, Scale down, Scale across) {
  if (!is_planar(x) || !is_doubling(x.sizes(), size, down, across))
    return at::cpu::upsample_nearest2d(x, size, down, across);
  at::Tensor y = at::empty({x.size(0), x.size(1), size[0], size[1]}, x.options());
  for_row_pairs(
      x.contiguous(), y, [width = x.size(3)](const float* __restrict from, float* __restrict to) {
        for (int64_t i = 0; i < width; ++i)
          to[2 * i] = to[2 * i + 1] = to[2 * (width + i)] = to[2 * (width + i) + 1] = from[i];
      });
  return y;
}

at::Tensor fast_upsample_backward(const at::Tensor& dy, at::IntArrayRef size,
                                  at::IntArrayRef x_sizes, Scale down, Scale across) {
  if (!is_planar(dy) || !is_doubling(x_sizes, size, down, across) ||
      !dy.sizes().equals({x_sizes[0], x_sizes[1], size[0], size[1]})) {
    return at::cpu::upsample_nearest2d_backward(dy, size, x_sizes, down, across);
  }
  at::Tensor dx = at::empty(x_sizes, dy.options());
  for_row_pairs(dx, dy.contiguous(),
                [width = x_sizes[3]](float* __restrict to, const float* __restrict from) {
                  for (int64_t i = 0; i < width; ++i)
                    to[i] = (from[2 * i] + from[2 * (width + i)]) +
                            (from[2 * i + 1] + from[2 * (width + i) + 1]);
                });
  return dx;
}

}  // namespace

void override_upsampling(torch::Library& cpu) {
  cpu.impl("upsample_nearest2d", TORCH_FN(fast_upsample));
  cpu.impl("upsample_nearest2d_backward", TORCH_FN(fast_upsample_backward));
}

}  // namespace tutti::ops::cpu
