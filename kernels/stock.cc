#include "tutti/kernels/stock.h"

#include "tutti/internal/ops/cpu/allocator.h"
#include "tutti/internal/ops/cpu/overrides.h"

namespace tutti::kernels {

void accelerate_stock_layers() {
  // Never destroyed, since other threads may run operators while the process exits.
  static const auto* const overrides = [] {
    const auto* made = new ops::cpu::Overrides;
    ops::cpu::use_mimalloc();
    return made;
  }();
  overrides->check();
}

}  // namespace tutti::kernels
