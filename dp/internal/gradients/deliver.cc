#include "tutti/dp/internal/gradients/deliver.h"

#include <ATen/core/grad_mode.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/variable.h>

#include <utility>

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {
namespace {

// The gradients must have memory of their own.
void send_to_targets(const std::vector<OutsideGradient>& gradients) {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (const auto& each : gradients) {
    if (!has_hooks(each.target)) continue;
    roots.push_back(each.target);
    seeds.push_back(each.gradient);
  }
  // An argument may come from a forward() across ranks, which needs what this thread holds.
  const CallerRunsBackward here;
  // Autograd uses events on this thread, whose device may be another rank's.
  c10::OptionalDeviceGuard device;
  for (const auto& root : roots) {
    if (!root.is_cpu()) device.reset_device(root.device());
  }
  if (!roots.empty()) torch::autograd::backward(roots, seeds);

  // Autograd would warn of leaves on several devices.
  for (const auto& each : gradients) {
    if (!has_hooks(each.target))
      add_at_owner(each.target.mutable_grad(), each.gradient, each.target);
  }
}

}  // namespace

bool has_hooks(const at::Tensor& tensor) {
  namespace impl = torch::autograd::impl;
  return !tensor.is_leaf() || !impl::hooks(tensor).empty() ||
         impl::post_acc_grad_hooks(tensor) != nullptr;
}

at::Tensor deliver(const ReplicaSet& replicas, Gradients means, const Sums& sums) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  auto loss = sums.loss.mean();
  if (Scale::is_known_zero(sums.loss.count)) return loss;
  const auto& parameters = replicas.parameters(0);
  // Autograd cannot add to a gradient that is with its owner.
  Gradients aside(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    auto& gradient = parameters[i].mutable_grad();
    if (is_kept_elsewhere(gradient) ||
        (gradient.defined() && gradient.device() != parameters[i].device())) {
      aside[i] = std::exchange(gradient, {});
    }
  }
  // Autograd goes first, since it may throw.
  const auto failure = base_internal::attempt([&] {
    backward_outside(sums.outside);
    std::vector<OutsideGradient> own;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (means[i].defined() && parameters[i].requires_grad())
        own.push_back({parameters[i], std::move(means[i])});
    }
    send_to_targets(own);
  });
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!aside[i].defined()) continue;
    auto& gradient = parameters[i].mutable_grad();
    add_at_owner(gradient, std::exchange(gradient, std::move(aside[i])), parameters[i]);
  }
  if (failure) std::rethrow_exception(failure);
  return loss;
}

void backward_outside(const std::vector<OutsideGradient>& outside) {
  auto gradients = outside;
  for (auto& [target, gradient, is_captured] : gradients) {
    if (has_hooks(target)) continue;
    accumulate_into(gradient, std::exchange(gradient, {}).to(target.scalar_type()), target);
  }
  send_to_targets(gradients);
}

}  // namespace tutti::dp::internal
