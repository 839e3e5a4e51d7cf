#pragma once

#include <string_view>

#include "tutti/device/internal/policy/machine.h"
#include "tutti/device/policy.h"

// The rules that turn a device spec into a placement. They ask a Machine, so tests can try them on
// hardware that is not there.
namespace tutti::device::internal {

// device::select, on any machine.
Placement resolve(std::string_view spec, Machine& machine);

}  // namespace tutti::device::internal
