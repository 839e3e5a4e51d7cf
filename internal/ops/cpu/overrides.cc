#include "tutti/internal/ops/cpu/overrides.h"

#include "tutti/internal/ops/cpu/stock.h"

namespace tutti::ops::cpu {
namespace {

constexpr const char* kPurpose = "put in the kernels of kernels::accelerate_stock_layers()";

}  // namespace

// MKL is tuned for Intel's processors. On AMD's it leaves AVX-512 unused, and is slow for thin
// matrices.
bool OverrideOptions::our_products_are_faster() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

Overrides::Overrides(const OverrideOptions& options)
    : cpu_(c10::DispatchKey::CPU, kPurpose,
           [&](torch::Library& cpu) {
             for (const auto add :
                  {override_activations, override_attention, override_batch_norm,
                   override_convolution, override_group_norm, override_layer_norm, override_pooling,
                   override_recurrent, override_softmax, override_upsampling})
               add(cpu);
             if (options.products) override_products(cpu);
           }),
      autograd_(c10::DispatchKey::AutogradCPU, kPurpose, [](torch::Library& autograd) {
        override_dropout(autograd);
        override_recurrent(autograd);
      }) {
  check();
}

void Overrides::check() const {
  cpu_.check();
  autograd_.check();
}

}  // namespace tutti::ops::cpu
