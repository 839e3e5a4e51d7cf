#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <vector>

#include "tutti/device/policy.h"

namespace tutti::app {

// Calls `work` for 0 to count - 1, on a thread for each usable core. If a call throws, no more are
// started, and the exception is passed on once all threads have ended.
inline void concurrently(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> threads(device::usable_cores());
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      try {
        for (size_t i = next++; i < count; i = next++) work(i);
      } catch (...) {
        next = count;
        throw;
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace tutti::app
