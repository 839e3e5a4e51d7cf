#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/internal/ops/backends.h"

// The gradient of an operator whose kernel has a forward and a backward function. Such an operator
// is a struct with its settings and a `Tensors reference(const Tensors&) const`. The reference also
// gives the second and higher derivatives.
//
// If the struct has a `size_t results()`, only so many of the kernel's outputs are results. Those
// may be changed in place, and the backward function gets only the rest.
namespace tutti::ops {

// An operator's inputs or outputs. An input may be undefined, but not the first.
using Tensors = std::vector<at::Tensor>;

// What a kernel's backward function gets.
struct BackwardArguments {
  Tensors inputs;
  Tensors outputs;
  // Of the outputs.
  Tensors gradients;
  // For each input, whether it needs a gradient.
  std::vector<bool> wanted;
};

// Both get contiguous tensors.
template <class Operator>
struct FusedKernel {
  Tensors (*forward)(const Operator& op, const Tensors& inputs);
  // One gradient for each input; those that are not wanted may be undefined.
  Tensors (*backward)(const Operator& op, const BackwardArguments& arguments);
  // If given, the shapes that it takes.
  bool (*suits)(const Operator& op, const Tensors& inputs) = nullptr;
};

// An operator and its kernel, without their types.
class BoundKernel {
 public:
  virtual ~BoundKernel() = default;
  virtual Tensors reference(const Tensors& inputs) const = 0;
  virtual Tensors forward(const Tensors& inputs) const = 0;
  virtual Tensors backward(const BackwardArguments& arguments) const = 0;
};

Tensors run_with_autograd(std::unique_ptr<const BoundKernel> kernel, const Tensors& inputs,
                          std::optional<size_t> results);

// Runs the operator on its back end for these inputs, or else its reference. The outputs are
// differentiable any number of times.
template <class Operator>
Tensors run_fused(Operator op, const Tensors& inputs) {
  using Kernel = FusedKernel<Operator>;
  struct Bound final : BoundKernel {
    Bound(Operator op, const Kernel& kernel) : op(std::move(op)), kernel(kernel) {}
    Tensors reference(const Tensors& in) const override { return op.reference(in); }
    Tensors forward(const Tensors& in) const override { return kernel.forward(op, in); }
    Tensors backward(const BackwardArguments& in) const override { return kernel.backward(op, in); }

    Operator op;
    const Kernel& kernel;
  };
  const Kernel* kernel = Backend<Kernel>::choose(inputs);
  if (!kernel || (kernel->suits && !kernel->suits(op, inputs))) return op.reference(inputs);
  std::optional<size_t> results;
  if constexpr (requires { op.results(); }) results = op.results();
  return run_with_autograd(std::make_unique<Bound>(std::move(op), *kernel), inputs, results);
}

}  // namespace tutti::ops
