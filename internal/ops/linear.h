#pragma once

#include <ATen/core/Tensor.h>

namespace tutti::ops {

// at::linear; `bias` may be undefined. For float32 on the CPU, outside autocast, it has a matrix
// product of its own, since LibTorch's leaves most of an AMD processor idle. Differentiable any
// number of times.
at::Tensor tiled_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});

// What a back end provides. The gradients are further products.
struct LinearKernel {
  // a * b + bias, for matrices with any strides. The bias is contiguous or
  // undefined.
  at::Tensor (*multiply)(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias);
};

}  // namespace tutti::ops
