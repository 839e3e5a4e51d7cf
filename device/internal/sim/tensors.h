#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Storage.h>
#include <torch/library.h>

namespace tutti::device::sim::internal {

// A CPU tensor over the same memory, with no autograd history. `tensor` may be on the CPU.
at::Tensor host_view(const at::Tensor& tensor);
// The same, over a host_storage() that the caller already has.
at::Tensor host_view(const at::Tensor& tensor, c10::Storage storage);

// A tensor on the current device, of NaN or integer zeros, laid out like `model` if that is dense.
at::Tensor allocate_like(const at::Tensor& model);

// Gives the tensor this shape, and its storage the room for it.
void set_geometry(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides);

// The operators that create tensors, or change their shape or storage in place.
void register_tensor_kernels(torch::Library& library);

}  // namespace tutti::device::sim::internal
