#pragma once

#include "tutti/internal/ops/cpu/vectors/product_tiles.h"

namespace tutti::ops::cpu {

// On as many of the caller's intra-op threads as it is worth.
void multiply_on_threads(const Product& whole);

}  // namespace tutti::ops::cpu
