#include "tutti/dp/internal/communicators/device_group.h"

#include <algorithm>

#include "tutti/dp/internal/communicators/nccl.h"
#include "tutti/internal/transport/link.h"
#include "tutti/internal/transport/streams.h"

namespace tutti::dp::internal {
namespace {

using transport_internal::current_streams;
using transport_internal::move_to;
using transport_internal::order_after;

class CopyCommunicator final : public Communicator {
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

std::unique_ptr<Communicator> make_copy_communicator() {
  return std::make_unique<CopyCommunicator>();
}

DeviceGroup::DeviceGroup(const std::vector<c10::Device>& replicas,
                         std::chrono::milliseconds timeout) {
  for (const auto device : replicas) {
    if (index_of(device) == devices_.size()) devices_.push_back(device);
  }
  for (const auto& stream : current_streams(devices_)) {
    side_streams_.push_back(c10::impl::VirtualGuardImpl(stream.device_type())
                                .getStreamFromGlobalPool(stream.device(), /*isHighPriority=*/true));
  }
  // NCCL would use a bad link too. Replicas that repeat a device are summed there beforehand.
  const bool sound = transport_internal::check_links(devices_);
  if (sound && devices_.size() > 1 && std::ranges::all_of(devices_, &c10::Device::is_cuda)) {
    communicator_ = make_nccl_communicator(devices_, timeout);
  }
  if (!communicator_) communicator_ = make_copy_communicator();
}

size_t DeviceGroup::index_of(c10::Device device) const {
  return std::ranges::find(devices_, device) - devices_.begin();
}

c10::MultiStreamGuard DeviceGroup::fork() const {
  const auto current = current_streams(devices_);
  for (size_t i = 0; i < current.size(); ++i) order_after(side_streams_[i], current[i]);
  return c10::MultiStreamGuard(side_streams_);
}

void DeviceGroup::join() const {
  const auto current = current_streams(devices_);
  for (size_t i = 0; i < current.size(); ++i) order_after(current[i], side_streams_[i]);
}

}  // namespace tutti::dp::internal
