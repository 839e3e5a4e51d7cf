#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace tutti::device::sim::internal {

// While it lives, operators on this thread go straight to their CPU kernels: no autograd, no
// autocast, no key that the caller included. They run on one thread, because late work runs on
// whichever thread needs it first, and that thread's settings must not change the rounding.
class HostScope {
 public:
  HostScope();
  ~HostScope();
  HostScope(const HostScope&) = delete;
  HostScope& operator=(const HostScope&) = delete;

 private:
  c10::impl::ForceDispatchKeyGuard keys_;
  int openmp_threads_;
  int mkl_threads_ = 0;
};

}  // namespace tutti::device::sim::internal
