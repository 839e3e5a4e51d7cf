#include "tutti/device/internal/sim/host_scope.h"

#include <c10/core/DispatchKeySet.h>

namespace tutti::device::sim::internal {

HostScope::HostScope()
    : keys_(c10::default_included_set,
            c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView) {}

}  // namespace tutti::device::sim::internal
