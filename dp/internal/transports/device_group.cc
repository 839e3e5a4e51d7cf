#include "tutti/dp/internal/transports/device_group.h"

#include <algorithm>

#include "tutti/internal/transport/link.h"
#include "tutti/internal/transport/streams.h"

namespace tutti::dp::internal {

using transport_internal::current_streams;
using transport_internal::order_after;

DeviceGroup::DeviceGroup(const std::vector<c10::Device>& replicas) {
  for (const auto device : replicas) {
    if (index_of(device) == devices_.size()) devices_.push_back(device);
  }
  for (const auto& stream : current_streams(devices_)) {
    side_streams_.push_back(c10::impl::VirtualGuardImpl(stream.device_type())
                                .getStreamFromGlobalPool(stream.device(), /*isHighPriority=*/true));
  }
  transport_internal::check_links(devices_);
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
