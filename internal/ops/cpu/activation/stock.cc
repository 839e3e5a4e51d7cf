#include "tutti/internal/ops/cpu/stock.h"

#include <ATen/CPUFunctions.h>
#include <ATen/TensorIterator.h>

#include <string_view>

#include "tutti/internal/ops/cpu/activation/curves.h"

namespace tutti::ops::cpu {
namespace {

constexpr int64_t kValuesForThread = 1 << 14;

// Calls `work(operands, size)` for runs of values. Returns nothing unless the runs are contiguous.
at::Tensor for_value_runs(at::TensorIterator iterator,
                          c10::function_ref<void(float* const*, int64_t)> work) {
  if (!iterator.has_contiguous_first_dim()) return {};
  iterator.for_each([&](char** data, const int64_t*,
                        int64_t size) { work(reinterpret_cast<float* const*>(data), size); },
                    kValuesForThread);
  return iterator.output();
}

// Into `y`, or a new tensor. Each of the two returns nothing if it does not cover the case.
at::Tensor activated(Activation activation, const at::Tensor& x, at::Tensor y = {}) {
  if (activation == Activation::kNone || !is_plain(x)) return {};
  return for_value_runs(at::TensorIterator::unary_op(y, x), [&](float* const* data, int64_t size) {
    activate(activation, data[1], size, data[0]);
  });
}

at::Tensor activation_gradient(Activation activation, const at::Tensor& dy, const at::Tensor& x) {
  if (activation == Activation::kNone || !is_plain(x) || !is_plain(dy)) return {};
  at::Tensor dx;
  return for_value_runs(at::TensorIterator::binary_op(dx, dy, x),
                        [&](float* const* data, int64_t size) {
                          activate_back(activation, data[2], data[1], size, data[0]);
                        });
}

template <Activation kKind, at::Tensor (*kTheirs)(const at::Tensor&)>
at::Tensor fast_activation(const at::Tensor& x) {
  at::Tensor y = activated(kKind, x);
  return y.defined() ? y : kTheirs(x);
}

template <Activation kKind, at::Tensor& (*kTheirs)(at::Tensor&)>
at::Tensor& fast_activation_in_place(at::Tensor& x) {
  return activated(kKind, x, x).defined() ? x : kTheirs(x);
}

at::Tensor fast_silu_backward(const at::Tensor& dy, const at::Tensor& x) {
  at::Tensor dx = activation_gradient(Activation::kSilu, dy, x);
  return dx.defined() ? dx : at::cpu::silu_backward(dy, x);
}

Activation gelu_of(std::string_view approximation) {
  if (approximation == "none") return Activation::kGelu;
  return approximation == "tanh" ? Activation::kGeluByTanh : Activation::kNone;
}

at::Tensor fast_gelu(const at::Tensor& x, std::string_view approximation) {
  at::Tensor y = activated(gelu_of(approximation), x);
  return y.defined() ? y : at::cpu::gelu(x, approximation);
}

at::Tensor fast_gelu_backward(const at::Tensor& dy, const at::Tensor& x,
                              std::string_view approximation) {
  at::Tensor dx = activation_gradient(gelu_of(approximation), dy, x);
  return dx.defined() ? dx : at::cpu::gelu_backward(dy, x, approximation);
}

}  // namespace

void override_activations(torch::Library& cpu) {
  using enum Activation;
  cpu.impl("sigmoid", TORCH_FN((fast_activation<kSigmoid, at::cpu::sigmoid>)));
  cpu.impl("sigmoid_", TORCH_FN((fast_activation_in_place<kSigmoid, at::cpu::sigmoid_>)));
  cpu.impl("tanh", TORCH_FN((fast_activation<kTanh, at::cpu::tanh>)));
  cpu.impl("tanh_", TORCH_FN((fast_activation_in_place<kTanh, at::cpu::tanh_>)));
  cpu.impl("silu", TORCH_FN((fast_activation<kSilu, at::cpu::silu>)));
  cpu.impl("silu_", TORCH_FN((fast_activation_in_place<kSilu, at::cpu::silu_>)));
  cpu.impl("silu_backward", TORCH_FN(fast_silu_backward));
  cpu.impl("gelu", TORCH_FN(fast_gelu));
  cpu.impl("gelu_backward", TORCH_FN(fast_gelu_backward));
}

}  // namespace tutti::ops::cpu
