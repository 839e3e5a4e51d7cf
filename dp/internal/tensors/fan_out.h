#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/function.h>

#include <vector>

// Autograd for one tensor that goes to several devices. LibTorch would add the gradients of plain
// copies in whatever order they arrive.
namespace tutti::dp::internal {

// One copy of `tensor` for each device. Its gradient is the sum of theirs, in a fixed order. Unless
// `own_memory` is set, copies on the tensor's device share its memory.
std::vector<at::Tensor> fan_out(const at::Tensor& tensor, const std::vector<c10::Device>& devices,
                                bool own_memory);

// An autograd node whose gradients come from several devices. The engine orders only one stream
// after their producers, and only that one before their consumers; this extends it to all.
class MultiDeviceNode : public torch::autograd::Node {
 public:
  using Node::Node;

 protected:
  virtual std::vector<at::Tensor> combine(const std::vector<at::Tensor>& gradients) = 0;

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) final;
};

// a + b, where either may be undefined or sparse.
at::Tensor add_gradients(const at::Tensor& a, const at::Tensor& b);

}  // namespace tutti::dp::internal
