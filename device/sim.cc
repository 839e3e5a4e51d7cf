#include "tutti/device/sim.h"

#include "tutti/device/internal/sim/copy.h"
#include "tutti/device/internal/sim/memory.h"
#include "tutti/device/internal/sim/scheduler.h"

namespace tutti::device::sim {

void set_late(bool late) { internal::scheduler().set_late(late); }

c10::Stream new_stream(c10::Device device) { return internal::pooled_stream(device); }

Counters counters() {
  Counters totals = internal::copy_counters();
  totals.host_waits = internal::scheduler().host_waits();
  totals.launches = internal::scheduler().launches();
  return totals;
}

int64_t allocated_bytes(c10::Device device) { return internal::usage(device).allocated; }

int64_t peak_bytes(c10::Device device) { return internal::usage(device).peak; }

void inject_out_of_memory(c10::Device device, int64_t successes) {
  internal::fail_allocation(device, successes);
}

void inject_corrupt_link(c10::Device first, c10::Device second) {
  internal::corrupt_link(first, second);
}

void reset() {
  internal::scheduler().reset();
  internal::reset_copies();
  internal::reset_memory();
}

}  // namespace tutti::device::sim
