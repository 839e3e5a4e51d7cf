#include <ATen/Parallel.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "tutti/internal/ops/cpu/product.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/stock/kernels.h"

namespace tutti::ops::stock {
namespace {

bool are_factors(const at::Tensor& a, const at::Tensor& b, int64_t dims) {
  // With fewer rows or columns, rearranging a factor takes longer than using it.
  constexpr int64_t kFewest = 8;
  return is_plain(a) && is_plain(b) && a.dim() == dims && b.dim() == dims &&
         a.size(-1) == b.size(-2) && a.size(-2) >= kFewest && b.size(-1) >= kFewest;
}

cpu::Product product_of(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out) {
  return {.rows = a.size(-2),
          .columns = b.size(-1),
          .depth = a.size(-1),
          .a = {floats(a), a.stride(-2), a.stride(-1)},
          .b = {floats(b), b.stride(-2), b.stride(-1)},
          .out = floats(out)};
}

at::Tensor biased_product(const at::Tensor& a, const at::Tensor& b, const float* bias) {
  at::Tensor out = at::empty({a.size(0), b.size(1)}, a.options());
  cpu::Product product = product_of(a, b, out);
  product.bias = bias;
  cpu::multiply_on_threads(product);
  return out;
}

at::Tensor fast_mm(const at::Tensor& a, const at::Tensor& b) {
  return are_factors(a, b, 2) ? biased_product(a, b, nullptr) : at::cpu::mm(a, b);
}

at::Tensor fast_addmm(const at::Tensor& bias, const at::Tensor& a, const at::Tensor& b,
                      const at::Scalar& beta, const at::Scalar& alpha) {
  if (!are_factors(a, b, 2) || !is_vector_or_absent(bias, b.size(1)) || !beta.equal(1) ||
      !alpha.equal(1)) {
    return at::cpu::addmm(bias, a, b, beta, alpha);
  }
  return biased_product(a, b, floats(bias));
}

at::Tensor fast_bmm(const at::Tensor& a, const at::Tensor& b) {
  if (!are_factors(a, b, 3) || a.size(0) != b.size(0)) return at::cpu::bmm(a, b);
  at::Tensor out = at::empty({a.size(0), a.size(1), b.size(2)}, a.options());
  const cpu::Product first = product_of(a, b, out);
  const auto run = [&](int64_t begin, int64_t end, void (*multiply)(const cpu::Product&)) {
    for (int64_t i = begin; i < end; ++i) {
      cpu::Product product = first;
      product.a.values += i * a.stride(0);
      product.b.values += i * b.stride(0);
      product.out += i * out.stride(0);
      multiply(product);
    }
  };
  if (a.size(0) < at::get_num_threads()) {
    run(0, a.size(0), cpu::multiply_on_threads);
  } else {
    cpu::for_ranges(a.size(0), first.rows * first.columns * first.depth / 32,
                    [&](int64_t begin, int64_t end) { run(begin, end, cpu::multiply); });
  }
  return out;
}

}  // namespace

void override_products(torch::Library& cpu) {
  cpu.impl("mm", TORCH_FN(fast_mm));
  cpu.impl("addmm", TORCH_FN(fast_addmm));
  cpu.impl("bmm", TORCH_FN(fast_bmm));
}

}  // namespace tutti::ops::stock
