#pragma once

#include <string_view>

#include "tutti/device/internal/policy/machine.h"
#include "tutti/device/policy.h"

namespace tutti::device::internal {

// device::select, on any machine.
Placement resolve(std::string_view spec, Machine& machine);

}  // namespace tutti::device::internal
