#include "tutti/device/internal/sim/operators.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/device/internal/sim/autocast.h"
#include "tutti/device/internal/sim/copy.h"
#include "tutti/device/internal/sim/fallback.h"
#include "tutti/device/internal/sim/tensors.h"
#include "tutti/internal/base/key_claim.h"

namespace tutti::device::sim::internal {
namespace {

using at::Tensor;
using c10::DispatchKey;

template <c10::BoxedKernel::BoxedKernelFunction* kKernel>
torch::CppFunction boxed() {
  return torch::CppFunction::makeFromBoxedFunction<kKernel>();
}

bool reads_no_data(const c10::FunctionSchema& schema) {
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  };
  return std::ranges::any_of(schema.returns(), is_view) || schema.name() == "aten::set_" ||
         schema.name() == "aten::is_set_to";
}

void run_on_metadata(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

void refuse_layout(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.schema().name(), ": simulated devices hold only dense ",
                              "tensors, not sparse, quantized or nested ones");
}

// The CPU's kernel would draw from the CPU's generator.
std::tuple<Tensor, Tensor> dropout(const Tensor& input, double p, std::optional<bool> train) {
  const c10::impl::ForceDispatchKeyGuard plain(
      c10::default_included_set, c10::impl::tls_local_dispatch_key_set().excluded_ |
                                     c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  if (!train.value_or(true)) return {input.clone(), at::ones_like(input, at::kBool)};
  const Tensor mask = at::empty_like(input, at::kBool).bernoulli_(1 - p);
  return {input.mul(mask).mul_(p == 1 ? 0 : 1 / (1 - p)), mask};
}

Tensor plus_bias(const Tensor& gates, const std::optional<Tensor>& bias) {
  return bias && bias->defined() ? gates + *bias : gates;
}

// In both cells the last result is a workspace for a fused backward, which autograd makes needless.
std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                             const Tensor& cell,
                                             const std::optional<Tensor>& input_bias,
                                             const std::optional<Tensor>& hidden_bias) {
  const std::vector<Tensor> gates =
      (plus_bias(input_gates, input_bias) + plus_bias(hidden_gates, hidden_bias)).chunk(4, 1);
  const Tensor next = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
  return {gates[3].sigmoid() * next.tanh(), next, cell.new_empty({0})};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                    const Tensor& hidden, const std::optional<Tensor>& input_bias,
                                    const std::optional<Tensor>& hidden_bias) {
  const std::vector<Tensor> x = plus_bias(input_gates, input_bias).chunk(3, 1);
  const std::vector<Tensor> h = plus_bias(hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor candidate = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh();
  return {candidate + (x[1] + h[1]).sigmoid() * (hidden - candidate), hidden.new_empty({0})};
}

void register_cells(torch::Library& library) {
  library.impl("_thnn_fused_lstm_cell", &lstm_cell);
  library.impl("_thnn_fused_gru_cell", &gru_cell);
}

// A GPU has one kernel for a list that is on one device, and otherwise takes tensor by tensor.
void run_on_list(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  std::set<c10::DeviceIndex> devices;
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (!argument.isTensorList()) continue;
    for (const Tensor& tensor : argument.toTensorVector()) devices.insert(tensor.device().index());
  }
  devices.size() == 1 ? run_on_host(op, stack) : run_on_metadata(op, stack);
}

// A fallback alone would lose to LibTorch's generic decompositions, which round differently and in
// places warn. So every operator that has a CPU kernel gets its own entry.
void register_cpu_kernels(torch::Library& library) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (op && name.name.starts_with("aten::_foreach_")) {
      library.impl(c10::toString(name).c_str(), boxed<&run_on_list>());
      continue;
    }
    if (!op || !name.name.starts_with("aten::") || !op->hasKernelForDispatchKey(DispatchKey::CPU) ||
        op->hasKernelForDispatchKey(DispatchKey::PrivateUse1) ||
        op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) {
      continue;
    }
    library.impl(c10::toString(name).c_str(),
                 reads_no_data(op->schema()) ? boxed<&run_on_metadata>() : boxed<&run_on_host>());
  }
}

void register_kernels(torch::Library& library) {
  register_tensor_kernels(library);
  library.impl("copy_", &copy);
  library.impl("native_dropout", &dropout);
  for (const char* name : {"convolution", "_convolution", "convolution_backward"}) {
    library.impl(name, boxed<&run_on_host>());
  }
  register_cells(library);
  register_cpu_kernels(library);
}

}  // namespace

void register_operators() {
  using base_internal::KeyClaim;
  auto claims = std::make_unique<std::vector<KeyClaim>>();
  const auto claim = [&](DispatchKey key, const KeyClaim::Kernels& kernels,
                         std::optional<torch::CppFunction> fallback) {
    claims->emplace_back(key, kSimPurpose, kernels, std::move(fallback)).check();
  };
  // The fallback is for operators outside ATen that have a CPU kernel.
  claim(DispatchKey::PrivateUse1, register_kernels, boxed<&run_on_host>());
  claim(DispatchKey::AutogradPrivateUse1, register_cells, std::nullopt);
  claim(DispatchKey::AutocastPrivateUse1, register_autocast, torch::CppFunction::makeFallthrough());
  for (const DispatchKey key :
       {DispatchKey::SparsePrivateUse1, DispatchKey::SparseCsrPrivateUse1,
        DispatchKey::QuantizedPrivateUse1, DispatchKey::NestedTensorPrivateUse1}) {
    claim(key, {}, boxed<&refuse_layout>());
  }
  // Claims take their kernels with them when destroyed, so these never are.
  [[maybe_unused]] static const auto* volatile const kept = claims.release();
}

}  // namespace tutti::device::sim::internal
