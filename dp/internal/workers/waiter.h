#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace tutti::dp::internal {

// Waits for a condition on atomics. It spins briefly first, since most waits between replicas are
// shorter than waking a thread, and yields meanwhile in case there are more replicas than cores.
class Waiter {
 public:
  template <class Condition>
  void wait(const Condition& condition) {
    const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
    while (!condition()) {
      if (std::chrono::steady_clock::now() > until) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, condition);
        return;
      }
      std::this_thread::yield();
    }
  }

  // Call after changing what a condition reads.
  void notify() {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace tutti::dp::internal
