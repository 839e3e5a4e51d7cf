#include "tutti/dp/internal/gradients/owners.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/internal/base/key_claim.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

// LibTorch leaves this key to wrappers of tensors, and asks it before all others.
constexpr auto kElsewhereKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

void use_elsewhere(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  // What zero_grad() calls. Each returns its only argument.
  const std::string& name = op.schema().name();
  if (name == "aten::zero_" || name == "aten::detach_" || name == "aten::detach") return;
  throw std::logic_error(
      name +
      " was given a gradient that another rank keeps, since Options::shard_gradients is set. Use "
      "dp::clip_grad_norm and dp::ShardedOptimizer on such gradients, or unset the option");
}

const base_internal::KeyClaim elsewhere_claim(
    kElsewhereKey, "mark the gradients that another rank keeps under Options::shard_gradients", {},
    torch::CppFunction::makeFromBoxedFunction<&use_elsewhere>());

}  // namespace

std::shared_ptr<const Ownership::Claim> Ownership::add(Claim claim) {
  auto shared = std::make_shared<const Claim>(std::move(claim));
  const std::lock_guard lock(mutex_);
  std::erase_if(claims_, [](const auto& each) { return each.expired(); });
  claims_.push_back(shared);
  return shared;
}

Owners Ownership::of(const std::vector<at::Tensor>& parameters) const {
  const std::lock_guard lock(mutex_);
  Owners owners;
  for (const auto& each : claims_) {
    const auto claim = each.lock();
    for (size_t i = 0; claim && i < parameters.size(); ++i) {
      const auto found = claim->find(parameters[i].unsafeGetTensorImpl());
      if (found == claim->end()) continue;
      owners.resize(parameters.size());
      owners[i] = found->second;
    }
  }
  return owners;
}

at::Tensor kept_elsewhere(const at::Tensor& parameter) {
  elsewhere_claim.check();
  auto gradient = at::detail::make_tensor<c10::TensorImpl>(
      c10::DispatchKeySet({c10::DispatchKey::CPU, kElsewhereKey}), parameter.dtype(),
      c10::Device(c10::kCPU));
  gradient.unsafeGetTensorImpl()->set_sizes_contiguous(parameter.sizes());
  return gradient;
}

bool is_kept_elsewhere(const at::Tensor& gradient) {
  return gradient.defined() && gradient.key_set().has(kElsewhereKey);
}

void add_at_owner(at::Tensor& slot, at::Tensor gradient, const at::Tensor& parameter) {
  if (!gradient.defined() || is_kept_elsewhere(slot)) return;
  if (!slot.defined() || is_kept_elsewhere(gradient)) {
    slot = std::move(gradient);
    return;
  }
  const auto home = gradient.device() == parameter.device() ? slot.device() : gradient.device();
  slot = transport_internal::move_to(slot, home);
  gradient = transport_internal::move_to(gradient, home);
  // In place where autograd would add in place.
  slot = is_dense(slot) || (slot.is_sparse() && gradient.is_sparse())
             ? slot.add_(gradient)
             : add_gradients(slot, gradient);
}

}  // namespace tutti::dp::internal
