#pragma once

#include <ATen/core/Tensor.h>

namespace tutti::ops::cpu {

// The values of a float32 tensor, for a kernel. Null for an undefined tensor.
inline float* floats(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<float*>(tensor.data_ptr()) : nullptr;
}

}  // namespace tutti::ops::cpu
