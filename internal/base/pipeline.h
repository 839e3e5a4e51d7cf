#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

// Independent pieces of work on a few threads.
namespace tutti::base_internal {

// Makes numbered results on threads, a bounded number ahead, and hands them out in order. It does
// not know their type, so that it is compiled once. Use it from one thread.
class Pipeline {
 public:
  struct Options {
    // The numbers run from `first` to just before `end`.
    int64_t first = 0;
    int64_t end = INT64_MAX;
    // Both are at least 1. `ahead` results may be begun and not yet taken.
    int threads = 1;
    int64_t ahead = 1;
  };
  // Threads count from 0, and begin the numbers in order.
  using Make = std::function<std::shared_ptr<void>(int64_t number, int thread)>;

  Pipeline(const Options& options, Make make);
  Pipeline(const Pipeline&) = delete;
  // Waits for the results in progress, and begins no other.
  ~Pipeline() { stop(); }

  bool done() const { return taken_ == options_.end; }
  // Waits for the next result, or throws what making it threw. A failure makes no room for more
  // work, which goes on with the next call. Not once done().
  template <class Result>
  std::shared_ptr<Result> take() {
    return std::static_pointer_cast<Result>(take_any());
  }

 private:
  struct Outcome {
    std::shared_ptr<void> result;
    std::exception_ptr failure;
  };

  std::shared_ptr<void> take_any();
  void allow(int64_t count);
  void work(int thread);
  void stop();

  const Options options_;
  const Make make_;
  int64_t taken_;

  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_made_;
  int64_t begun_;
  // The first number that may not begin yet.
  int64_t limit_;
  std::map<int64_t, Outcome> made_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

// Calls `work` for 0 to count - 1. If a call throws, the rest is skipped. Once all threads have
// ended, the exception of the lowest number is passed on.
void concurrently(size_t count, int threads, const std::function<void(size_t, int thread)>& work);
// The same, with a thread for each usable core.
void concurrently(size_t count, const std::function<void(size_t)>& work);

}  // namespace tutti::base_internal
