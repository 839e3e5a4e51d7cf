#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <array>
#include <vector>

// Feeds LibTorch's fused optimizer kernels. They walk the memory of a parameter, its gradient and
// its state in step, and take lists of one type and device. The code here makes any tensors fit,
// and spreads the lists over the CPU's threads.
namespace tutti::train::internal {

// One parameter's tensors, or lists of them for a kernel.
template <class T>
struct Operands {
  T parameter = {};
  T gradient = {};
  // Undefined or empty where the rule has none.
  std::array<T, 3> moments = {};
  T steps = {};
};
struct Update : Operands<at::Tensor> {
  // The tensor that gets the result, if `parameter` is a wider copy of it. Otherwise the same.
  at::Tensor weight;
};
using UpdateLists = Operands<std::vector<at::Tensor>>;

// `tensor` with the type, device and order in memory in which `parameter` is updated. It is the
// tensor itself if that fits already.
at::Tensor laid_out_for(const at::Tensor& parameter, const at::Tensor& tensor);

// Calls `kernel` for lists that together hold all `updates`, perhaps on several threads at once.
// The moments must be laid out for their parameters. `skip` is undefined or a 0-d float, which the
// kernel gets on its device. The steps have been counted by then.
void run_updates(const std::vector<Update>& updates, const at::Tensor& skip,
                 c10::function_ref<void(const UpdateLists&, const at::Tensor& skip)> kernel);

}  // namespace tutti::train::internal
