#include "tutti/device/internal/sim/autocast.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <initializer_list>
#include <span>

#include "tutti/device/internal/sim/call.h"
#include "tutti/device/internal/sim/scheduler.h"

// LibTorch's own typed wrappers would do the same, but are slow to compile.
namespace tutti::device::sim::internal {
namespace {

using at::autocast::CastPolicy;

void cast_all(std::span<c10::IValue> arguments, at::ScalarType type) {
  for (c10::IValue& value : arguments) {
    value = map_tensors(value, [type](const at::Tensor& tensor) {
      return at::autocast::cached_cast(type, tensor, kSim);
    });
  }
}

at::ScalarType widest_type(std::span<c10::IValue> arguments) {
  for (const c10::IValue& value : arguments) {
    if (value.isTensor() && at::autocast::is_eligible(value.toTensor(), kSim) &&
        value.toTensor().scalar_type() == at::kFloat) {
      return at::kFloat;
    }
  }
  return at::autocast::get_autocast_dtype(kSim);
}

template <CastPolicy kPolicy>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  const std::span<c10::IValue> arguments = std::span(*stack).last(op.schema().arguments().size());
  if constexpr (kPolicy == CastPolicy::lower_precision_fp) {
    cast_all(arguments, at::autocast::get_autocast_dtype(kSim));
  } else if constexpr (kPolicy == CastPolicy::fp32) {
    cast_all(arguments, at::kFloat);
  } else if constexpr (kPolicy == CastPolicy::promote) {
    cast_all(arguments, widest_type(arguments));
  } else {
    c10::IValue& dtype = arguments[op.schema().argumentIndexWithName("dtype").value()];
    if (dtype.isNone() && at::autocast::is_eligible(arguments[0].toTensor(), kSim)) {
      dtype = at::kFloat;
    }
  }
  op.callBoxed(stack);
}

template <CastPolicy kPolicy>
void register_policy(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&cast_and_call<kPolicy>>());
  }
}

}  // namespace

void register_autocast(torch::Library& library) {
#define TUTTI_NAME(op, ...) (#op __VA_OPT__("." #__VA_ARGS__)),
  register_policy<CastPolicy::lower_precision_fp>(library,
                                                  {AT_FORALL_LOWER_PRECISION_FP(TUTTI_NAME)});
  register_policy<CastPolicy::fp32>(library, {AT_FORALL_FP32(TUTTI_NAME)});
  register_policy<CastPolicy::fp32_set_opt_dtype>(library,
                                                  {AT_FORALL_FP32_SET_OPT_DTYPE(TUTTI_NAME)});
  register_policy<CastPolicy::promote>(library, {AT_FORALL_PROMOTE(TUTTI_NAME)});
#undef TUTTI_NAME
}

}  // namespace tutti::device::sim::internal
