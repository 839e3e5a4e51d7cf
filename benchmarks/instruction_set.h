#pragma once

#include <ATen/Version.h>
#include <hwy/targets.h>

namespace tutti::benchmarks {

// Under ATEN_CPU_CAPABILITY=avx2, holds our kernels to AVX2 too.
inline void follow_libtorchs_instruction_set() {
  if (at::get_cpu_capability() == "AVX2") hwy::DisableTargets(HWY_AVX2 - 1);
}

}  // namespace tutti::benchmarks
