#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>

#include "tutti/device/sim.h"

namespace tutti::device::sim::internal {

inline constexpr c10::DeviceType kSim = c10::DeviceType::PrivateUse1;

// The default stream, and a pool as large as CUDA's.
inline constexpr int kStreamsPerDevice = 33;
inline constexpr int kStreamCount = kDeviceCount * kStreamsPerDevice;

// The device's index, or the thread's current one if it has none. Throws if it is not simulated.
c10::DeviceIndex index_of(c10::Device device);

// Both are the calling thread's own.
void set_current_device(c10::DeviceIndex index) noexcept;
c10::Stream current_stream(c10::Device device);
void set_current_stream(c10::Stream stream);

c10::Stream pooled_stream(c10::Device device);

// The moment at which a stream has run its first `position` tasks.
struct Point {
  int stream = 0;
  uint64_t position = 0;
};

// For each stream, how many of its tasks are known to come before.
using Clock = std::array<uint64_t, kStreamCount>;

struct Event {
  Point point;
  Clock clock{};
};

// The queues of all streams. There are no device threads: a task runs on the thread that first
// needs it, and no sooner, which is the schedule most likely to expose a missing wait.
class Scheduler {
 public:
  using Lock = std::unique_lock<std::recursive_mutex>;

  // Excludes all queued work, and keeps the mode from changing.
  Lock lock() { return Lock(mutex_); }
  // Holds nothing unless late, so that replicas really run in parallel otherwise.
  Lock lock_if_late();
  void set_late(bool late);

  // Only under lock_if_late(). `work` must touch host tensors alone.
  Point enqueue(c10::Stream stream, std::function<void()> work);

  Event record(c10::Stream stream);
  void wait(c10::Stream stream, const Event& event);
  // Whether `point` is over before anything that is added to `stream` from now on.
  bool precedes(Point point, c10::Stream stream);

  // The end of what the stream holds now.
  Point tail(c10::Stream stream);
  // Advances by one task if the answer is no, so that polling comes to an end.
  bool query(Point point);
  // Runs the stream for the simulator's own purposes; the program has not waited.
  void flush(c10::Stream stream);

  // These count as a host wait, and throw the error of any task that failed since the last one.
  void synchronize(Point point);
  void synchronize(c10::Stream stream) { synchronize(tail(stream)); }
  void synchronize(c10::Device device);
  int64_t host_waits();
  void count_launch() { ++launches_; }
  int64_t launches() const { return launches_; }

  void reset();

 private:
  struct Task {
    Point after;
    std::function<void()> work;
  };
  struct Queue {
    std::deque<Task> tasks;
    uint64_t added = 0;
    uint64_t done = 0;
    Clock waited_for{};
  };

  Point add(int stream, Task task);
  void run_until(Point point);
  void end_host_wait();

  std::recursive_mutex mutex_;
  std::atomic<bool> late_ = false;
  std::array<Queue, kStreamCount> queues_;
  int64_t host_waits_ = 0;
  std::atomic<int64_t> launches_ = 0;
  std::exception_ptr error_;
};

Scheduler& scheduler();

}  // namespace tutti::device::sim::internal
