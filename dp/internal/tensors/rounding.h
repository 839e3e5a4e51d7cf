#pragma once

#include <c10/core/ScalarType.h>

namespace tutti::dp::internal {

// The distance from 1 to the type's next number. It is 0 for whole numbers, and for 8-bit types,
// which few operators take.
inline double rounding_step(c10::ScalarType type) {
  switch (c10::toRealValueType(type)) {
    case c10::kDouble:
      return 0x1p-52;
    case c10::kFloat:
      return 0x1p-23;
    case c10::kHalf:
      return 0x1p-10;
    case c10::kBFloat16:
      return 0x1p-7;
    default:
      return 0;
  }
}

}  // namespace tutti::dp::internal
