#pragma once

#include <memory>
#include <thread>

// LibTorch's at::set_num_threads also changes process-wide state, so these talk to the OpenMP
// runtime and MKL that it has loaded, whose settings belong to a thread.
namespace tutti::base_internal {

// Limits this thread's operators to `threads` while it lives.
class ThreadBudget {
 public:
  explicit ThreadBudget(int threads);
  ThreadBudget(const ThreadBudget&) = delete;
  ~ThreadBudget();

 private:
  int openmp_before_ = 0;
  int mkl_before_ = 0;
};

// Limits this thread's operators to one thread until the last result for it is gone, in any order.
// Calling it again renews the limit.
std::shared_ptr<const void> keep_to_one_thread();
// What at::get_num_threads() would be without that limit.
int threads_at_hand();

// After a multi-threaded operator, such as an optimizer's, LLVM's OpenMP threads spin for 200 ms on
// the cores that the replicas need next. This shortens that for the constructing thread while it
// lives, unless the user has chosen a policy in the environment.
class ShortSpin {
 public:
  ShortSpin();
  ShortSpin(const ShortSpin&) = delete;
  ~ShortSpin();

 private:
  std::thread::id thread_;
  int before_ = 0;
};

}  // namespace tutti::base_internal
