#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <optional>
#include <utility>

namespace tutti::transport_internal {

// Marks the work that a stream has now. Use it in place of c10::Event, which ends most of its calls
// by setting the thread's device again. On CUDA that makes a context there, and a thread that never
// chose a device is on GPU 0, which may be another rank's. Leaving a DeviceGuard makes none.
class Event {
 public:
  explicit Event(c10::Stream stream) : device_(stream.device()) {
    const c10::DeviceGuard guard(device_);
    c10::Event event(device_.type());
    event.record(stream);
    event_.emplace(std::move(event));
  }

  Event(Event&& other) noexcept : device_(other.device_) { event_.swap(other.event_); }
  Event& operator=(Event&& other) noexcept {
    std::swap(device_, other.device_);
    event_.swap(other.event_);
    return *this;
  }

  ~Event() {
    if (!event_) return;
    try {
      const c10::DeviceGuard guard(device_);
      event_.reset();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): c10::Event warns of a lost GPU.
    }
  }

  // Orders the later work of `stream` after the marked work. The host goes on.
  void block(c10::Stream stream) const {
    const c10::DeviceGuard guard(stream.device());
    event_->block(stream);
  }

  bool is_done() const {
    const c10::DeviceGuard guard(device_);
    return event_->query();
  }

 private:
  c10::Device device_;
  std::optional<c10::Event> event_;
};

}  // namespace tutti::transport_internal
