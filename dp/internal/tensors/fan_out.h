#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "tutti/internal/base/libtorch.h"

// Autograd for one tensor that goes to several devices. LibTorch would add the gradients of plain
// copies in whatever order they arrive.
namespace tutti::dp::internal {

// One copy of `tensor` for each device. Its gradient is the sum of theirs, in a fixed order. Unless
// `own_memory` is set, copies on the tensor's device share its memory.
std::vector<at::Tensor> fan_out(const at::Tensor& tensor, const std::vector<c10::Device>& devices,
                                bool own_memory);

// An autograd node that gives each of `sources` the sum of its copies' gradients, in a fixed order.
// The sources are trainable and on one device. The caller adds the inputs: the first copy of each
// source, then the second of each, and so on.
base_internal::NodePtr node_for_copies(const std::vector<at::Tensor>& sources, uint64_t sequence_nr,
                                       int64_t bucket_bytes);

// a + b, where either may be undefined or sparse.
at::Tensor add_gradients(const at::Tensor& a, const at::Tensor& b);

}  // namespace tutti::dp::internal
