#include "tutti/train/internal/pipeline.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "tutti/device/policy.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/base/thread_budget.h"
#include "tutti/train/internal/draws.h"

namespace tutti::train::internal {

Pipeline::Pipeline(int64_t first, int64_t end, int threads, std::function<Result(int64_t)> make)
    : make_(std::move(make)), end_(end), taken_(first), queued_(first) {
  base_internal::require(first >= 0 && first <= end, "LoaderOptions::first_batch is ", first,
                         ", but there are ", end, " batches");
  base_internal::require(threads >= 0, "LoaderOptions::threads must not be negative");
  // A GPU needs many threads to keep up with it.
  if (threads == 0) threads = std::clamp<int>(device::usable_cores(), 2, 16);
  for (int i = 0; i <= threads; ++i) queue_next();
  try {
    while (std::ssize(threads_) < std::min<int64_t>(threads, end - first))
      threads_.emplace_back(&Pipeline::work, this);
  } catch (...) {
    stop();
    throw;
  }
}

Pipeline::Result Pipeline::take() {
  if (done()) throw std::out_of_range("the loader has no batch left");
  std::future<Result> next = std::move(ahead_.front());
  ahead_.pop_front();
  ++taken_;
  queue_next();
  return next.get();
}

void Pipeline::queue_next() {
  if (queued_ == end_) return;
  std::packaged_task<Result()> task([this, number = queued_++] { return make_(number); });
  ahead_.push_back(task.get_future());
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(std::move(task));
  changed_.notify_one();
}

void Pipeline::work() {
  // Otherwise each of these threads would start a team as large as the model's.
  const base_internal::ThreadBudget alone(1);
  const Draws refused(std::nullopt);
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    std::packaged_task<Result()> task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    task();
  }
}

void Pipeline::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace tutti::train::internal
