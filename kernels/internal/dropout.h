#pragma once

#include <ATen/core/Tensor.h>

namespace tutti::kernels::internal {

// at::dropout, for p below 1. For float32 on the CPU it takes one number from LibTorch's generator,
// not one for each element, and keeps no mask for backward.
at::Tensor counter_dropout(const at::Tensor& x, double p, bool training);

}  // namespace tutti::kernels::internal
