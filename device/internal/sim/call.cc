#include "tutti/device/internal/sim/call.h"

#include <ATen/core/Generator.h>
#include <ATen/core/List.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "tutti/device/internal/sim/generator.h"
#include "tutti/device/internal/sim/host_scope.h"
#include "tutti/device/internal/sim/memory.h"
#include "tutti/device/internal/sim/scheduler.h"
#include "tutti/device/internal/sim/tensors.h"

namespace tutti::device::sim::internal {
namespace {

bool is_declared_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

// BatchNorm's schemas do not admit to updating the running statistics.
bool is_written(const c10::Argument& argument) {
  return is_declared_written(argument) || argument.name().starts_with("running_");
}

// Scalars, the indices of index and index_put, and the lengths of ctc_loss.
bool may_stay_on_cpu(const c10::Argument& argument, const at::Tensor& tensor) {
  return (tensor.dim() == 0 && !is_written(argument)) ||
         *argument.type() == *c10::ListType::ofOptionalTensors() ||
         argument.name().ends_with("_lengths");
}

bool is_generator(const c10::Argument& argument) { return argument.name() == "generator"; }

}  // namespace

c10::IValue map_tensors(const c10::IValue& value,
                        c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(map_tensors(item, replace));
  return list;
}

Call::Call(const c10::FunctionSchema& schema, torch::jit::Stack arguments)
    : schema_(schema), arguments_(std::move(arguments)) {
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    c10::IValue& value = arguments_[i];
    if (value.isDevice() && value.toDevice().type() == kSim) {
      require({kSim, index_of(value.toDevice())}, argument);
      value = c10::Device(c10::kCPU);
    }
    map_tensors(value, [&](const at::Tensor& tensor) {
      add_tensor(argument, tensor);
      return tensor;
    });
  }
  // Only a generator can have brought such a call here.
  TORCH_CHECK(device_ && device_->type() == kSim,
              "Expected a 'cpu' device type for generator but found 'sim'");

  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (!is_generator(schema.arguments()[i])) continue;
    const auto given = arguments_[i].toOptional<at::Generator>();
    arguments_[i] =
        host_generator(given && given->defined() ? *given : default_generator(device()));
  }
}

std::vector<at::Tensor> Call::host_views() const {
  std::unordered_map<const c10::StorageImpl*, c10::Storage> storages;
  std::vector<at::Tensor> views;
  for (const Operand& operand : operands_) {
    c10::Storage& storage = storages[operand.tensor.storage().unsafeGetStorageImpl()];
    if (!storage) storage = host_storage(operand.tensor.storage());
    views.push_back(host_view(operand.tensor, storage));
  }
  return views;
}

torch::jit::Stack Call::host_arguments(const std::vector<at::Tensor>& stand_ins) const {
  const auto replace = [&](const at::Tensor& tensor) {
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (operands_[i].tensor.is_same(tensor)) return stand_ins[i];
    }
    // A copy of a wrapped number would take part in type promotion.
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
    const HostScope scope;
    return tensor.clone();
  };
  torch::jit::Stack stack;
  for (const c10::IValue& value : arguments_) stack.push_back(map_tensors(value, replace));
  return stack;
}

void Call::add_tensor(const c10::Argument& argument, const at::Tensor& tensor) {
  if (tensor.is_cpu() && may_stay_on_cpu(argument, tensor)) return;
  require(tensor.device(), argument);
  auto operand = std::ranges::find_if(
      operands_, [&](const Operand& known) { return known.tensor.is_same(tensor); });
  if (operand == operands_.end()) operand = operands_.insert(operand, {tensor});
  operand->written |= is_written(argument);
}

void Call::require(c10::Device device, const c10::Argument& argument) {
  if (!device_) device_ = device;
  TORCH_CHECK(device == *device_,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              *device_, " and ", device, "! (when checking argument ", argument.name(), " of ",
              schema_.name(), ")");
}

}  // namespace tutti::device::sim::internal
