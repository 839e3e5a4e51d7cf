#include "tutti/internal/ops/cpu/stock.h"

#include <ATen/CPUFunctions.h>
#include <ATen/ops/empty.h>

#include "tutti/internal/ops/cpu/product/product.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

bool are_factors(const at::Tensor& a, const at::Tensor& b, int64_t dims) {
  return is_plain(a) && is_plain(b) && a.dim() == dims && b.dim() == dims &&
         a.size(-1) == b.size(-2);
}

at::Tensor fast_mm(const at::Tensor& a, const at::Tensor& b) {
  return are_factors(a, b, 2) ? biased_product(a, b) : at::cpu::mm(a, b);
}

at::Tensor fast_addmm(const at::Tensor& bias, const at::Tensor& a, const at::Tensor& b,
                      const at::Scalar& beta, const at::Scalar& alpha) {
  if (!are_factors(a, b, 2) || !is_absent_or(bias, b.size(1)) || !beta.equal(1) ||
      !alpha.equal(1)) {
    return at::cpu::addmm(bias, a, b, beta, alpha);
  }
  return biased_product(a, b, bias);
}

at::Tensor fast_bmm(const at::Tensor& a, const at::Tensor& b) {
  // LibTorch has a plain loop for tiny matrices, which starts sooner.
  constexpr int64_t kLeastWork = 400;
  if (!are_factors(a, b, 3) || a.size(0) != b.size(0) ||
      a.size(1) * a.size(2) * b.size(2) < kLeastWork)
    return at::cpu::bmm(a, b);
  at::Tensor out = at::empty({a.size(0), a.size(1), b.size(2)}, a.options());
  const Product first = product_of(a, b, out);
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      Product product = first;
      product.a.values += i * a.stride(0);
      product.b.values += i * b.stride(0);
      product.out += i * out.stride(0);
      multiply_on_threads(product);
    }
  };
  if (a.size(0) < free_threads()) {
    run(0, a.size(0));
  } else {
    for_ranges(a.size(0), (first.rows + 8) * first.columns * first.depth / 16, run);
  }
  return out;
}

}  // namespace

void override_products(torch::Library& cpu) {
  cpu.impl("mm", TORCH_FN(fast_mm));
  cpu.impl("addmm", TORCH_FN(fast_addmm));
  cpu.impl("bmm", TORCH_FN(fast_bmm));
}

}  // namespace tutti::ops::cpu
