#include "tutti/dp/collective/internal/fabric.h"

#include <algorithm>

#include "tutti/device/internal/link.h"
#include "tutti/device/internal/streams.h"
#include "tutti/dp/collective/internal/nccl.h"

namespace tutti::dp::internal {
namespace {

using device::internal::current_streams;
using device::internal::move_to;
using device::internal::order_after;

class CopyBackend final : public Backend {
 public:
  Wait broadcast(const std::vector<at::Tensor>& tensors, int root) override {
    for (const auto& tensor : tensors) {
      if (!tensor.is_same(tensors[root])) tensor.copy_(move_to(tensors[root], tensor.device()));
    }
    return [] {};
  }

  Wait reduce(const std::vector<at::Tensor>& tensors) override {
    for (size_t i = 1; i < tensors.size(); ++i) {
      tensors[0].add_(move_to(tensors[i], tensors[0].device()));
    }
    return [] {};
  }
};

}  // namespace

std::unique_ptr<Backend> make_copy_backend() { return std::make_unique<CopyBackend>(); }

Fabric::Fabric(const std::vector<c10::Device>& replicas, std::chrono::milliseconds timeout) {
  for (const auto device : replicas) {
    if (index_of(device) == devices_.size()) devices_.push_back(device);
  }
  for (const auto& stream : current_streams(devices_)) {
    side_streams_.push_back(c10::impl::VirtualGuardImpl(stream.device_type())
                                .getStreamFromGlobalPool(stream.device(), /*isHighPriority=*/true));
  }
  // NCCL would use a bad link too. Replicas that repeat a device are summed there beforehand.
  const bool sound = device::internal::check_links(devices_);
  if (sound && devices_.size() > 1 && std::ranges::all_of(devices_, &c10::Device::is_cuda)) {
    backend_ = make_nccl_backend(devices_, timeout);
  }
  if (!backend_) backend_ = make_copy_backend();
}

size_t Fabric::index_of(c10::Device device) const {
  return std::ranges::find(devices_, device) - devices_.begin();
}

c10::MultiStreamGuard Fabric::fork() const {
  const auto current = current_streams(devices_);
  for (size_t i = 0; i < current.size(); ++i) order_after(side_streams_[i], current[i]);
  return c10::MultiStreamGuard(side_streams_);
}

void Fabric::join() const {
  const auto current = current_streams(devices_);
  for (size_t i = 0; i < current.size(); ++i) order_after(current[i], side_streams_[i]);
}

}  // namespace tutti::dp::internal
