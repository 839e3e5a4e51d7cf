#include "tutti/internal/base/pipeline.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "tutti/internal/base/cores.h"

namespace tutti::base_internal {

Pipeline::Pipeline(const Options& options, Make make)
    : options_(options),
      make_(std::move(make)),
      taken_(options.first),
      begun_(options.first),
      limit_(options.first) {
  allow(options.ahead);
  try {
    for (int i = 0; i < std::min<int64_t>(options.threads, options.end - options.first); ++i)
      threads_.emplace_back(&Pipeline::work, this, i);
  } catch (...) {
    stop();
    throw;
  }
}

std::shared_ptr<void> Pipeline::take_any() {
  std::unique_lock lock(mutex_);
  allow(1);
  has_made_.wait(lock, [&] { return made_.contains(taken_); });
  Outcome outcome = std::move(made_.extract(taken_++).mapped());
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  allow(options_.ahead);
  return std::move(outcome.result);
}

void Pipeline::allow(int64_t count) {
  for (const int64_t limit = taken_ + std::min(count, options_.end - taken_); limit_ < limit;
       ++limit_) {
    has_room_.notify_one();
  }
}

void Pipeline::work(int thread) {
  std::unique_lock lock(mutex_);
  while (true) {
    has_room_.wait(lock, [&] { return stopping_ || begun_ < limit_; });
    if (stopping_) return;
    const int64_t number = begun_++;
    lock.unlock();
    Outcome outcome;
    try {
      outcome.result = make_(number, thread);
    } catch (...) {
      outcome.failure = std::current_exception();
    }
    lock.lock();
    made_.emplace(number, std::move(outcome));
    if (number == taken_) has_made_.notify_one();
  }
}

void Pipeline::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  has_room_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void concurrently(size_t count, int threads, const std::function<void(size_t, int thread)>& work) {
  const auto end = static_cast<int64_t>(count);
  std::atomic<int64_t> failed = end;
  Pipeline pipeline({.end = end, .threads = threads, .ahead = end}, [&](int64_t i, int thread) {
    try {
      if (i < failed) work(i, thread);
    } catch (...) {
      failed = i;
      throw;
    }
    return nullptr;
  });
  while (!pipeline.done()) pipeline.take<void>();
}

void concurrently(size_t count, const std::function<void(size_t)>& work) {
  concurrently(count, usable_cores(), [&](size_t i, int /*thread*/) { work(i); });
}

}  // namespace tutti::base_internal
