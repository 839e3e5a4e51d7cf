#include "tutti/internal/ops/cpu/product.h"

#include <ATen/Parallel.h>

#include <algorithm>

#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {

void multiply_on_threads(const Product& whole) {
  constexpr int64_t kWorkForThread = 1 << 20;
  Product product = whole;
  product.threads = std::clamp<int64_t>(whole.rows * whole.columns * whole.depth / kWorkForThread,
                                        1, at::get_num_threads());
  if (product.threads == 1) return multiply(product);
  for_each_part(tile_count(product), [&](int64_t tile) { multiply_tile(product, tile); });
}

}  // namespace tutti::ops::cpu
