#pragma once

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/ones.h>
#include <c10/core/thread_pool.h>
#include <dlfcn.h>

#include <functional>
#include <future>
#include <memory>

namespace tutti::benchmarks {

// LLVM's OpenMP threads spin for 200 ms after an operator. That helps within a step, but would
// take a core from the next contender.
inline void put_openmp_to_sleep() {
  const auto set = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "kmp_set_blocktime"));
  if (set == nullptr) return;
  set(0);
  at::ones({2 * at::internal::GRAIN_SIZE});
  // Not what it reported before: among this program's many threads, the default drops to zero.
  set(200);
}

// OpenMP's settings belong to a thread, so with a thread each no contender sees another's.
class OwnThread {
 public:
  using Step = std::function<void()>;

  OwnThread(int intra_op_threads, const std::function<Step()>& make) {
    run([&] {
      at::get_num_threads();  // LibTorch's one-time set-up of the thread would undo the next line.
      at::set_num_threads(intra_op_threads);
      step_ = make();
    });
  }
  ~OwnThread() {
    run([&] { step_ = nullptr; });
  }

  void operator()() {
    run([&] {
      step_();
      put_openmp_to_sleep();
    });
  }

 private:
  void run(const Step& work) {
    const auto task = std::make_shared<std::packaged_task<void()>>(work);
    std::future<void> done = task->get_future();
    thread_.run([task] { (*task)(); });
    done.get();
  }

  c10::ThreadPool thread_{1};
  Step step_;
};

}  // namespace tutti::benchmarks
