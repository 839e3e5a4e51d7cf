#include "tutti/internal/base/thread_budget.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

namespace tutti::base_internal {
namespace {

// Searches LibTorch's own dependencies, since another library may have loaded a second OpenMP
// runtime ahead of them, as soxr does.
template <class Signature>
Signature* find(const char* name) {
  static void* const libtorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<Signature*>(dlsym(libtorch != nullptr ? libtorch : RTLD_DEFAULT, name));
}

struct Runtime {
  void (*set_openmp_threads)(int) = find<void(int)>("omp_set_num_threads");
  int (*exchange_mkl_threads)(int) = find<int(int)>("MKL_Set_Num_Threads_Local");
  int (*get_spin_ms)() = find<int()>("kmp_get_blocktime");
  void (*set_spin_ms)(int) = find<void(int)>("kmp_set_blocktime");
};

const Runtime& runtime() {
  static const Runtime functions;
  return functions;
}

// For this thread. Returns what MKL's setting was.
int set_own_threads(int openmp, int mkl) {
  if (runtime().set_openmp_threads) runtime().set_openmp_threads(openmp);
  return runtime().exchange_mkl_threads ? runtime().exchange_mkl_threads(mkl) : 0;
}

struct Limit {
  Limit() = default;
  Limit(const Limit&) = delete;
  // Another thread cannot undo it.
  ~Limit() {
    if (thread == std::this_thread::get_id() && threads_before > 1)
      set_own_threads(threads_before, mkl_before);
  }

  std::thread::id thread = std::this_thread::get_id();
  int threads_before = 1;
  int mkl_before = 0;
};

thread_local std::weak_ptr<Limit> current_limit;

}  // namespace

std::shared_ptr<const void> keep_to_one_thread() {
  auto limit = current_limit.lock();
  if (!limit) current_limit = limit = std::make_shared<Limit>();
  if (const int threads = at::get_num_threads(); threads > 1) {
    limit->threads_before = threads;
    limit->mkl_before = set_own_threads(1, 1);
  }
  return limit;
}

int threads_at_hand() {
  const auto limit = current_limit.lock();
  return std::max(at::get_num_threads(), limit ? limit->threads_before : 1);
}

ThreadBudget::ThreadBudget(int threads) {
  // This also runs LibTorch's one-time set-up of the thread, which would undo ours.
  const int before = at::get_num_threads();
  if (before == threads || !runtime().set_openmp_threads) return;
  openmp_before_ = before;
  mkl_before_ = set_own_threads(threads, threads);
}

ThreadBudget::~ThreadBudget() {
  if (openmp_before_ != 0) set_own_threads(openmp_before_, mkl_before_);
}

ShortSpin::ShortSpin() {
  if (!runtime().set_spin_ms || std::getenv("KMP_BLOCKTIME") || std::getenv("OMP_WAIT_POLICY"))
    return;
  before_ = runtime().get_spin_ms();
  // Long enough to bridge the operators of one optimizer step.
  constexpr int kSpinMs = 1;
  if (before_ <= kSpinMs) return;
  thread_ = std::this_thread::get_id();
  runtime().set_spin_ms(kSpinMs);
}

ShortSpin::~ShortSpin() {
  if (thread_ == std::this_thread::get_id()) runtime().set_spin_ms(before_);
}

}  // namespace tutti::base_internal
