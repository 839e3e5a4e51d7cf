#pragma once

#include <cstdint>

namespace tutti::kernels::internal {

// For the elements from `begin` to `end`: out = in / (1 - p), or with probability p zero. An
// element's fate depends on the key and its index alone, whatever the vector width.
void drop_elements(const float* in, int64_t begin, int64_t end, uint64_t key, double p, float* out);

}  // namespace tutti::kernels::internal
