#include "tutti/internal/ops/cpu/product/product.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {

void multiply_on_threads(const Product& whole) {
  constexpr int64_t kWorkForThread = 1 << 20;
  // Reading b takes as long as using it for a few rows, and writing a sum as a few of its terms.
  const int64_t worth =
      (whole.rows + 8) * std::max<int64_t>(whole.columns, 16) * (whole.depth + 8) / kWorkForThread;
  if (worth < 2) return multiply(whole);
  Product product = whole;
  product.threads = std::min(worth, free_threads());
  for_each_part(tile_count(product), [&](int64_t tile) { multiply_tile(product, tile); });
}

Product product_of(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out) {
  return {.rows = a.size(-2),
          .columns = b.size(-1),
          .depth = a.size(-1),
          .a = {floats(a), a.stride(-2), a.stride(-1)},
          .b = {floats(b), b.stride(-2), b.stride(-1)},
          .out = floats(out)};
}

at::Tensor biased_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  at::Tensor out = at::empty({a.size(0), b.size(1)}, a.options());
  Product product = product_of(a, b, out);
  product.epilogue.bias = floats(bias);
  multiply_on_threads(product);
  return out;
}

}  // namespace tutti::ops::cpu
