#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/StreamGuard.h>

#include <vector>

namespace tutti::dp::internal {

// The distinct devices of one process, and a side stream on each, so that transfers overlap with
// computation. Tensors go from one to the next as plain copies. NCCL's kernels would spin until
// all GPUs had theirs, which deadlocks with replicas that load a kernel or free memory meanwhile.
//
// Allocate tensors before fork() and free them after join(): the caching allocator then needs no
// record of their use on a side stream.
class DeviceGroup {
 public:
  // Tries the links. `replicas` may repeat a device.
  explicit DeviceGroup(const std::vector<c10::Device>& replicas);

  // In order of first appearance, so the master's comes first.
  const std::vector<c10::Device>& devices() const { return devices_; }
  size_t index_of(c10::Device device) const;

  // Orders the side streams after the current ones, and makes them current while the result lives.
  [[nodiscard]] c10::MultiStreamGuard fork() const;
  // Orders the current streams after the side streams.
  void join() const;

 private:
  std::vector<c10::Device> devices_;
  std::vector<c10::Stream> side_streams_;
};

}  // namespace tutti::dp::internal
