#pragma once

#include <algorithm>
#include <cmath>

namespace tutti::base_internal {

// log(exp(a) + exp(b)), without overflow. Either or both may be minus infinity, and a NaN is
// passed on.
inline double log_add(double a, double b) {
  if (a == b && std::isinf(a)) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace tutti::base_internal
