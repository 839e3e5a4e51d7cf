#pragma once

#include <c10/core/StreamGuard.h>

#include <chrono>
#include <memory>
#include <vector>

#include "tutti/dp/internal/communicators/communicator.h"

namespace tutti::dp::internal {

// The distinct devices of one process, the communicator that joins them, and a side stream on each,
// so that transfers overlap with computation.
//
// Allocate tensors before fork() and free them after join(): the caching allocator then needs no
// record of their use on a side stream.
class DeviceGroup {
 public:
  // Tries the links. `replicas` may repeat a device.
  DeviceGroup(const std::vector<c10::Device>& replicas, std::chrono::milliseconds timeout);

  // In order of first appearance, so the master's comes first.
  const std::vector<c10::Device>& devices() const { return devices_; }
  size_t index_of(c10::Device device) const;
  Communicator& communicator() const { return *communicator_; }

  // Orders the side streams after the current ones, and makes them current while the result lives.
  [[nodiscard]] c10::MultiStreamGuard fork() const;
  // Orders the current streams after the side streams.
  void join() const;

 private:
  std::vector<c10::Device> devices_;
  std::vector<c10::Stream> side_streams_;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace tutti::dp::internal
