#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "tutti/internal/base/thread_budget.h"

namespace tutti::device::sim::internal {

// While it lives, operators on this thread go straight to their CPU kernels: no autograd, no
// autocast, no key that the caller included. They run on one thread, because late work runs on
// whichever thread needs it first, and that thread's settings must not change the rounding.
class HostScope {
 public:
  HostScope();
  HostScope(const HostScope&) = delete;
  HostScope& operator=(const HostScope&) = delete;

 private:
  c10::impl::ForceDispatchKeyGuard keys_;
  base_internal::ThreadBudget one_thread_{1};
};

}  // namespace tutti::device::sim::internal
