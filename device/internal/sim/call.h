#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include <optional>
#include <vector>

namespace tutti::device::sim::internal {

// `value` with each defined tensor in it replaced.
c10::IValue map_tensors(const c10::IValue& value,
                        c10::function_ref<at::Tensor(const at::Tensor&)> replace);

// The arguments of one operator call on a simulated device.
class Call {
 public:
  // A distinct simulated tensor among them.
  struct Operand {
    at::Tensor tensor;
    bool written = false;
  };

  // Throws unless the arguments agree on one device, by CUDA's rules.
  Call(const c10::FunctionSchema& schema, torch::jit::Stack arguments);

  c10::Device device() const { return *device_; }
  const std::vector<Operand>& operands() const { return operands_; }

  // A host view of each operand. They share storages as the operands do.
  std::vector<at::Tensor> host_views() const;

  // Arguments for the CPU kernel, with `stand_ins` in place of the operands. Tensors that were on
  // the CPU already are copied, since their owner may change them before late work runs.
  torch::jit::Stack host_arguments(const std::vector<at::Tensor>& stand_ins) const;

 private:
  void add_tensor(const c10::Argument& argument, const at::Tensor& tensor);
  void require(c10::Device device, const c10::Argument& argument);

  const c10::FunctionSchema& schema_;
  torch::jit::Stack arguments_;
  std::vector<Operand> operands_;
  std::optional<c10::Device> device_;
};

}  // namespace tutti::device::sim::internal
