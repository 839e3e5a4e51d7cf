#pragma once

// Include it before Highway. The kernels need vectors of a fixed size, with at least four lanes.
// The variants of SSE and of AVX-512 would add compile time and no speed.
#define HWY_DISABLED_TARGETS                                                                 \
  (HWY_SCALAR | HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | \
   HWY_AVX3_SPR | HWY_AVX10_2)
