#include "tutti/kernels/stock.h"

#include "tutti/internal/ops/cpu/allocator.h"
#include "tutti/internal/ops/stock/overrides.h"

namespace tutti::kernels {

void accelerate_stock_layers() {
  // Never destroyed, since other threads may run operators while the process exits.
  static const auto* const overrides = [] {
    const auto* made = new ops::stock::Overrides;
    ops::cpu::use_mimalloc();
    return made;
  }();
  overrides->check();
}

}  // namespace tutti::kernels
