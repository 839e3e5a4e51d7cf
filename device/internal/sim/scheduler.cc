#include "tutti/device/internal/sim/scheduler.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <utility>

#include "tutti/device/internal/sim/host_scope.h"

namespace tutti::device::sim::internal {
namespace {

// Queued tasks keep their operands alive, so a stream that nobody waits for must not grow for ever.
constexpr size_t kLongestQueue = 1024;

thread_local c10::DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, kDeviceCount> current_streams{};

int number_of(c10::Stream stream) {
  TORCH_CHECK(stream.id() >= 0 && stream.id() < kStreamsPerDevice, "there is no ", stream);
  return index_of(stream.device()) * kStreamsPerDevice + static_cast<int>(stream.id());
}

}  // namespace

c10::DeviceIndex index_of(c10::Device device) {
  TORCH_CHECK(device.type() == kSim && device.index() < kDeviceCount,
              "expected a simulated device, sim:0 to sim:", kDeviceCount - 1, ", but got ", device);
  return device.has_index() ? device.index() : current_device;
}

void set_current_device(c10::DeviceIndex index) noexcept {
  if (index >= 0 && index < kDeviceCount) current_device = index;
}

c10::Stream current_stream(c10::Device device) {
  const c10::DeviceIndex index = index_of(device);
  return c10::Stream(c10::Stream::UNSAFE, {kSim, index}, current_streams[index]);
}

void set_current_stream(c10::Stream stream) {
  const int number = number_of(stream);
  current_streams[number / kStreamsPerDevice] = number % kStreamsPerDevice;
}

c10::Stream pooled_stream(c10::Device device) {
  static std::array<std::atomic<uint32_t>, kDeviceCount> taken{};
  const c10::DeviceIndex index = index_of(device);
  return c10::Stream(c10::Stream::UNSAFE, {kSim, index},
                     1 + taken[index]++ % (kStreamsPerDevice - 1));
}

Scheduler::Lock Scheduler::lock_if_late() {
  if (!late_) return {};
  Lock held = lock();
  if (!late_) return {};
  return held;
}

void Scheduler::set_late(bool late) {
  const Lock held = lock();
  if (!late) {
    for (int stream = 0; stream < kStreamCount; ++stream) {
      run_until({stream, queues_[stream].added});
    }
  }
  late_ = late;
}

Point Scheduler::enqueue(c10::Stream stream, std::function<void()> work) {
  return add(number_of(stream), {.after = {}, .work = std::move(work)});
}

Event Scheduler::record(c10::Stream stream) {
  const Lock held = lock();
  const Point point = tail(stream);
  Event event{point, queues_[point.stream].waited_for};
  event.clock[point.stream] = point.position;
  return event;
}

void Scheduler::wait(c10::Stream stream, const Event& event) {
  const Lock held = lock();
  if (precedes(event.point, stream)) return;
  const int number = number_of(stream);
  Clock& clock = queues_[number].waited_for;
  for (int other = 0; other < kStreamCount; ++other) {
    clock[other] = std::max(clock[other], event.clock[other]);
  }
  add(number, {.after = event.point, .work = nullptr});
}

bool Scheduler::precedes(Point point, c10::Stream stream) {
  const Lock held = lock();
  const int number = number_of(stream);
  return point.stream == number || queues_[point.stream].done >= point.position ||
         queues_[number].waited_for[point.stream] >= point.position;
}

Point Scheduler::tail(c10::Stream stream) {
  const Lock held = lock();
  const int number = number_of(stream);
  return {number, queues_[number].added};
}

bool Scheduler::query(Point point) {
  const Lock held = lock();
  const uint64_t done = queues_[point.stream].done;
  if (done >= point.position) return true;
  run_until({point.stream, done + 1});
  return false;
}

void Scheduler::flush(c10::Stream stream) {
  const Lock held = lock();
  run_until(tail(stream));
}

void Scheduler::synchronize(Point point) {
  const Lock held = lock();
  run_until(point);
  end_host_wait();
}

void Scheduler::synchronize(c10::Device device) {
  const Lock held = lock();
  const int first = index_of(device) * kStreamsPerDevice;
  for (int stream = first; stream < first + kStreamsPerDevice; ++stream) {
    run_until({stream, queues_[stream].added});
  }
  end_host_wait();
}

int64_t Scheduler::host_waits() {
  const Lock held = lock();
  return host_waits_;
}

void Scheduler::reset() {
  const Lock held = lock();
  set_late(false);
  host_waits_ = 0;
  launches_ = 0;
  error_ = nullptr;
}

Point Scheduler::add(int stream, Task task) {
  Queue& queue = queues_[stream];
  queue.tasks.push_back(std::move(task));
  const Point point{stream, ++queue.added};
  if (queue.tasks.size() > kLongestQueue) run_until({stream, queue.done + 1});
  return point;
}

// A task waits only for older ones, so the recursion visits each stream at most once.
void Scheduler::run_until(Point point) {
  Queue& queue = queues_[point.stream];
  while (queue.done < point.position) {
    const Point after = queue.tasks.front().after;
    if (queues_[after.stream].done < after.position) {
      run_until(after);
      continue;
    }
    const Task task = std::move(queue.tasks.front());
    queue.tasks.pop_front();
    try {
      if (task.work) {
        const HostScope scope;
        task.work();
      }
    } catch (...) {
      if (!error_) error_ = std::current_exception();
    }
    ++queue.done;
  }
}

void Scheduler::end_host_wait() {
  ++host_waits_;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

Scheduler& scheduler() {
  // Never destroyed: static tensors and LibTorch's threads may outlive main().
  static auto* const instance = new Scheduler;
  return *instance;
}

}  // namespace tutti::device::sim::internal
