#pragma once

#include <ATen/core/Tensor.h>

#include "tutti/internal/ops/cpu/product/tiles.h"

namespace tutti::ops::cpu {

// On as many of the caller's intra-op threads as it is worth.
void multiply_on_threads(const Product& whole);

// Of the tensors' first matrices. `out` is contiguous.
Product product_of(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out);

// a * b + bias, for matrices with any strides. The bias is contiguous or undefined.
at::Tensor biased_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {});

}  // namespace tutti::ops::cpu
