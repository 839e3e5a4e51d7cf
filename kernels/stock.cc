#include "tutti/kernels/stock.h"

#include "tutti/internal/ops/cpu/allocator.h"
#include "tutti/internal/ops/stock/overrides.h"

namespace tutti::kernels {

void accelerate_stock_layers() {
  // Never destroyed, since other threads may run operators while the process exits.
  [[maybe_unused]] static const auto* const overrides = [] {
    ops::cpu::use_mimalloc();
    return new ops::stock::Overrides;
  }();
}

}  // namespace tutti::kernels
