#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <cstdint>
#include <future>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

// Says in the log for whom a rank is waiting, and in which call. Otherwise a job with one stuck
// rank would be silent until its time-out.
namespace tutti::dp::internal {

// "rank 2", or "ranks 1, 4 to 7": those whose entry is false.
std::string name_absent(const std::vector<bool>& present);

// Paces the lines about one wait: after 10, 20, 40 and 80 s, and then once a minute.
class Reminder {
 public:
  std::chrono::steady_clock::duration waited() const;
  bool is_due() const { return waited() >= next_; }
  void log(int rank, std::string_view whom, std::string_view call);

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::seconds next_{10};
};

// Watches the waits of one group from a thread of its own. A rank that has waited for a second
// signs a list in the store, and those who are not on the list are the ones it waits for. A shorter
// wait costs a lock and a reading of the clock.
class WaitLog {
 public:
  // Marks a wait while it lives. Every rank must make the same waits, one at a time.
  class Scope {
   public:
    // `call` must outlive the scope.
    Scope(WaitLog& log, std::string_view call);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    WaitLog& log_;
  };

  // Nothing else may block on `store`'s connection.
  WaitLog(c10::intrusive_ptr<c10d::Store> store, int rank, int size);

 private:
  void watch(const std::stop_token& stop);
  std::string find_absent(int64_t wait);

  const c10::intrusive_ptr<c10d::Store> store_;
  const int rank_;
  const int size_;

  // Only the watching thread uses these.
  int64_t signed_wait_ = 0;
  std::future<std::string> list_;

  std::mutex mutex_;
  bool waiting_ = false;
  int64_t waits_ = 0;
  std::string_view call_;
  Reminder reminder_;
  std::jthread thread_;
};

}  // namespace tutti::dp::internal
