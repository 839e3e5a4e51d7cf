#include "tutti/internal/ops/stock/overrides.h"

#include "tutti/internal/ops/stock/kernels.h"

namespace tutti::ops::stock {
namespace {

constexpr const char* kPurpose = "put in the kernels of kernels::accelerate_stock_layers()";

}  // namespace

// MKL is as fast as we are, except that it leaves AMD's AVX-512 unused.
bool OverrideOptions::our_products_are_faster() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

Overrides::Overrides(const OverrideOptions& options)
    : cpu_(c10::DispatchKey::CPU, kPurpose,
           [&](torch::Library& cpu) {
             override_batch_norm(cpu);
             override_convolution(cpu);
             override_lstm(cpu);
             override_pooling(cpu);
             if (options.products) override_products(cpu);
           }),
      autograd_(c10::DispatchKey::AutogradCPU, kPurpose, override_dropout) {
  check();
}

void Overrides::check() const {
  cpu_.check();
  autograd_.check();
}

}  // namespace tutti::ops::stock
