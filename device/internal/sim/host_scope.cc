#include "tutti/device/internal/sim/host_scope.h"

#include <ATen/Parallel.h>
#include <c10/core/DispatchKeySet.h>
#include <dlfcn.h>

namespace tutti::device::sim::internal {
namespace {

// at::set_num_threads would also change the default of every new thread. These two are local, and
// are looked up at run time because builds of LibTorch differ in the runtimes that they bring.
struct ThreadSetters {
  void (*openmp)(int) = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  int (*mkl)(int) = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT,
                                                         "MKL_Set_Num_Threads_Local"));
};

const ThreadSetters& setters() {
  static const ThreadSetters instance;
  return instance;
}

}  // namespace

HostScope::HostScope()
    : keys_(c10::default_included_set,
            c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView),
      openmp_threads_(at::get_num_threads()) {
  if (setters().openmp) setters().openmp(1);
  if (setters().mkl) mkl_threads_ = setters().mkl(1);
}

HostScope::~HostScope() {
  if (setters().mkl) setters().mkl(mkl_threads_);
  if (setters().openmp) setters().openmp(openmp_threads_);
}

}  // namespace tutti::device::sim::internal
