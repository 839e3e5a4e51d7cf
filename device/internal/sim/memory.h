#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>
#include <c10/core/Stream.h>

#include <cstdint>

#include "tutti/device/internal/sim/scheduler.h"

namespace tutti::device::sim::internal {

// Allocates zeroed memory on the current device, for its current stream.
c10::Allocator* device_allocator();

c10::Allocator* pinned_allocator();
bool is_pinned(const void* data);

// A CPU storage over the same bytes. It keeps them readable after the device has freed them.
c10::Storage host_storage(const c10::Storage& storage);

// Notes that queued work uses the memory until `point`. Only under the scheduler's lock.
void note_use(const c10::DataPtr& data, Point point);

// Makes it safe to free the memory while `stream` still has work on it.
void record_stream(const c10::DataPtr& data, c10::Stream stream);

// Grows the storage to `bytes`, keeping its contents in the order of the current stream.
void grow(const c10::Storage& storage, size_t bytes);

struct Usage {
  int64_t allocated = 0;
  int64_t peak = 0;
};
Usage usage(c10::Device device);

void fail_allocation(c10::Device device, int64_t successes);

// Lowers the peaks to the present usage and removes injected failures.
void reset_memory();

}  // namespace tutti::device::sim::internal
