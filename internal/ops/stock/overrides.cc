#include "tutti/internal/ops/stock/overrides.h"

#include <c10/util/Exception.h>

#include "tutti/internal/ops/stock/kernels.h"

namespace tutti::ops::stock {
namespace {

// LibTorch warns of each kernel that replaces another.
class IgnoredWarnings final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}
};

torch::Library aten_library(c10::DispatchKey key) {
  return {torch::Library::IMPL, "aten", key, __FILE__, __LINE__};
}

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
    : cpu_(aten_library(c10::DispatchKey::CPU)),
      autograd_(aten_library(c10::DispatchKey::AutogradCPU)) {
  IgnoredWarnings ignored;
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignored);
  override_batch_norm(cpu_);
  override_convolution(cpu_);
  override_dropout(autograd_);
  override_lstm(cpu_);
  override_pooling(cpu_);
  if (options.products) override_products(cpu_);
}

}  // namespace tutti::ops::stock
