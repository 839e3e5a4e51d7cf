#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <vector>

#include "tutti/internal/transport/event.h"

// Streams through LibTorch's device-generic calls, so that CUDA and simulated devices share them.
namespace tutti::transport_internal {

// This thread's stream on each accelerator among `devices`, once each.
inline std::vector<c10::Stream> current_streams(const std::vector<c10::Device>& devices) {
  std::vector<c10::Stream> streams;
  for (const auto device : devices) {
    bool skip = device.is_cpu();
    for (const auto& stream : streams) skip = skip || stream.device() == device;
    if (skip) continue;
    // The first request for a stream calls CUDA on the current device.
    const c10::DeviceGuard guard(device);
    streams.push_back(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
  }
  return streams;
}

// Orders the later work of `consumer` after the work that `producer` has now. The host goes on.
inline void order_after(c10::Stream consumer, c10::Stream producer) {
  if (consumer != producer) Event(producer).block(consumer);
}

}  // namespace tutti::transport_internal
