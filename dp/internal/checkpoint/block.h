#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "tutti/dp/internal/batch/batch_visitor.h"

// dp::checkpoint without the user's types. A block runs with autograd on, and its graph is then
// swapped for one of the same shape that holds no tensors; see proxies.h.
namespace tutti::dp::internal {

using Block = std::function<std::vector<at::Tensor>()>;

// Runs `first`, and has `replace` exchange its outputs for those of the new graph. The backward
// pass runs `again`. `inputs` must not change until then.
void run_block(const std::vector<at::Tensor>& inputs, const Block& first,
               const std::function<void(const std::vector<at::Tensor>&)>& replace, Block again);

// A module is called through forward(), since the call operator of Sequential returns nothing.
template <class Fn, class... Args>
auto call_block(Fn& fn, Args&... arguments) {
  if constexpr (requires { fn->forward(arguments...); }) {
    return fn->forward(arguments...);
  } else {
    return std::invoke(fn, arguments...);
  }
}

// Passes every tensor of a value through a function, and leaves the value's markers on.
class TensorMapper final : public BatchVisitor {
 public:
  explicit TensorMapper(std::function<at::Tensor(const at::Tensor&)> map) : map_(std::move(map)) {}

  at::Tensor tensor(const at::Tensor& tensor) override { return map_(tensor); }
  std::vector<Items> items(const Items& all) override { return {all}; }
  Loss loss(const Loss& loss) override { return {.sum = map_(loss.sum), .count = loss.count}; }

 private:
  std::function<at::Tensor(const at::Tensor&)> map_;
};

template <bool kAllowOpaque = false, class T>
std::vector<at::Tensor> tensors_in(const T& value) {
  std::vector<at::Tensor> tensors;
  TensorMapper mapper([&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  constexpr int kFlags =
      values_internal::kKeepType | (kAllowOpaque ? values_internal::kAllowOpaque : 0);
  values_internal::walk<kFlags, BatchVisitor>(mapper, value);
  return tensors;
}

// `value`, with `tensors` in the place of tensors_in(value).
template <class T>
T with_tensors(const T& value, const std::vector<at::Tensor>& tensors) {
  size_t next = 0;
  TensorMapper mapper([&](const at::Tensor&) { return tensors[next++]; });
  return values_internal::walk<values_internal::kKeepType, BatchVisitor>(mapper, value);
}

}  // namespace tutti::dp::internal
