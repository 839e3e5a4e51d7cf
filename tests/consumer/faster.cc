// Uses //kernels:stock from another project, and checks it against LibTorch's own kernels.

#include <ATen/Functions.h>

#include <iostream>

#include "tutti/kernels/stock.h"

int main() {
  const at::Tensor x = at::randn({4, 16, 12, 12}), weight = at::randn({16, 16, 3, 3});
  const at::Tensor expected = at::conv2d(x, weight);
  tutti::kernels::accelerate_stock_layers();
  const at::Tensor actual = at::conv2d(x, weight);
  const bool replaced = !actual.equal(expected) && actual.allclose(expected, 0, 1e-3);
  std::cout << (replaced ? "Accelerated\n" : "Failed\n");
  return replaced ? 0 : 1;
}
