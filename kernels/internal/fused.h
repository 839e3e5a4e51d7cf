#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <memory>
#include <vector>

namespace tutti::kernels::internal {

using Tensors = std::vector<at::Tensor>;

// An operator in two forms: ATen's operators, and a kernel for float32 on the CPU. An input may be
// undefined.
class Fused {
 public:
  virtual ~Fused() = default;

  // What the operator means. It serves other devices and types, autocast and double backward.
  virtual Tensors reference(const Tensors& inputs) const = 0;

  // These get contiguous float32 tensors with at least one element each.
  virtual Tensors forward(const Tensors& inputs) const = 0;
  // One gradient for each input; those that are not wanted may be undefined.
  virtual Tensors backward(const Tensors& inputs, const Tensors& outputs, const Tensors& gradients,
                           const std::vector<bool>& wanted) const = 0;
};

// Differentiable any number of times. The outputs must not be changed in place.
Tensors run_fused(std::shared_ptr<const Fused> fused, const Tensors& inputs);

// Null for an undefined tensor.
inline float* floats(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<float*>(tensor.data_ptr()) : nullptr;
}

}  // namespace tutti::kernels::internal
