#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <array>
#include <cstdint>

// Simulated devices: a real LibTorch device type over host memory, which refuses mixed-device
// operations as CUDA does. Link //device:sim and name them in a spec: select("sim:0,sim:1").
// They cannot share a process with CUDA. All functions are thread-safe.
namespace tutti::device::sim {

inline constexpr int kDeviceCount = 8;

// When late, work is queued on its stream and runs only once something waits for it, so a missing
// wait gives a wrong result. Off by default.
void set_late(bool late);

// A stream other than the default one. Make it current with c10::StreamGuard.
c10::Stream new_stream(c10::Device device);

struct Counters {
  // Between two different simulated devices.
  int64_t peer_copies = 0;
  int64_t peer_bytes = 0;
  // Between the host and a device, in either direction.
  int64_t host_copies = 0;
  int64_t host_bytes = 0;
  // Times that the host waited for a device: blocking copies, item(), synchronisation.
  int64_t host_waits = 0;
  // Operators that did work on a device, and copies within one. Views and allocations do none. A
  // _foreach_ operator counts once, since a GPU has one kernel for the whole list.
  int64_t launches = 0;
  // `peer_bytes` by the index of the device that sent them, and of the one that received them.
  std::array<int64_t, kDeviceCount> sent_bytes{};
  std::array<int64_t, kDeviceCount> received_bytes{};
};

// Totals since the last reset().
Counters counters();

// Bytes that live tensors hold on the device, now and at most since the last reset().
int64_t allocated_bytes(c10::Device device);
int64_t peak_bytes(c10::Device device);

// After `successes` more allocations on the device, the next one throws c10::OutOfMemoryError.
void inject_out_of_memory(c10::Device device, int64_t successes = 0);

// Direct copies between the two devices deliver garbage. Copies through the host still work.
void inject_corrupt_link(c10::Device first, c10::Device second);

// Finishes queued work, zeroes the counters, removes injected faults and turns `late` off.
void reset();

}  // namespace tutti::device::sim
