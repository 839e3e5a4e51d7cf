#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace tutti::train::internal {

// Makes numbered results on threads, a bounded number ahead, and hands them out in order. It does
// not know their type, so that it is compiled once.
class Pipeline {
 public:
  using Result = std::shared_ptr<void>;

  // For the numbers from `first` to just before `end`. Zero threads means a choice by the cores.
  Pipeline(int64_t first, int64_t end, int threads, std::function<Result(int64_t)> make);
  Pipeline(const Pipeline&) = delete;
  // Waits for the results in progress, and begins no other.
  ~Pipeline() { stop(); }

  bool done() const { return taken_ == end_; }
  // Waits for the next result, or throws what making it threw.
  Result take();

 private:
  void queue_next();
  void work();
  void stop();

  const std::function<Result(int64_t)> make_;
  const int64_t end_;
  // Only the caller's thread uses these three.
  int64_t taken_;
  int64_t queued_;
  std::deque<std::future<Result>> ahead_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<Result()>> waiting_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tutti::train::internal
