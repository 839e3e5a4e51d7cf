#pragma once

#include <c10/util/StringUtil.h>

#include <stdexcept>

namespace tutti::base_internal {

// Throws std::invalid_argument, with the parts joined as its message, unless `holds`.
template <typename... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) throw std::invalid_argument(c10::str(parts...));
}

}  // namespace tutti::base_internal
