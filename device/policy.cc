#include "tutti/device/policy.h"

#include <string_view>

#include "tutti/device/internal/policy/machine.h"
#include "tutti/device/internal/policy/resolve.h"
#include "tutti/internal/base/cores.h"

namespace tutti::device {

Placement select(std::string_view spec) {
  return internal::resolve(spec, internal::this_machine());
}

int usable_cores() { return base_internal::usable_cores(); }

}  // namespace tutti::device
