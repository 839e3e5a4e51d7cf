#pragma once

#include <c10/core/Device.h>

#include <string>
#include <string_view>
#include <vector>

namespace tutti::device {

// Where the replicas go: one entry of `devices` for each.
struct Placement {
  std::vector<c10::Device> devices;
  // Why these were chosen, in words for the user.
  std::string reason;
  // False for `none`: no module or tensor is ever moved.
  bool moves = true;
  // True for `auto` and `cuda:all`, which describe the whole machine. Processes that share a
  // machine divide such a placement among themselves.
  bool whole_machine = false;
};

// Turns a spec such as "auto", "none", "cuda:0,cuda:2" or "4xcpu" into devices; docs/devices.md
// lists the forms. Accelerators come back with an index. Thread-safe.
//
// Throws std::invalid_argument if the spec is malformed or names a device that is not there.
Placement select(std::string_view spec);

// The cores that this process may use, by its affinity mask and its cgroup's quota. At least 1.
int usable_cores();

}  // namespace tutti::device
