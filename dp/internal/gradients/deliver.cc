#include "tutti/dp/internal/gradients/deliver.h"

#include <ATen/core/grad_mode.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/variable.h>

#include <utility>

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {

bool has_hooks(const at::Tensor& tensor) {
  namespace impl = torch::autograd::impl;
  return !tensor.is_leaf() || !impl::hooks(tensor).empty() ||
         impl::post_acc_grad_hooks(tensor) != nullptr;
}

at::Tensor deliver(const ReplicaSet& replicas, Sums& sums) {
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
    backward_outside(std::move(sums.outside));
    Gradients& means = sums.reduced;
    std::vector<OutsideGradient> hooked;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].requires_grad()) means[i].reset();
      if (means[i].defined() && has_hooks(parameters[i]))
        hooked.push_back({{edge_of(parameters[i])}, std::exchange(means[i], {})});
    }
    backward_outside(std::move(hooked));
    for (size_t i = 0; i < parameters.size(); ++i)
      add_at_owner(parameters[i].mutable_grad(), std::move(means[i]), parameters[i]);
  });
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!aside[i].defined()) continue;
    auto& gradient = parameters[i].mutable_grad();
    add_at_owner(gradient, std::exchange(gradient, std::move(aside[i])), parameters[i]);
  }
  if (failure) std::rethrow_exception(failure);
  return loss;
}

void backward_outside(std::vector<OutsideGradient> outside) {
  torch::autograd::edge_list roots;
  std::vector<at::Tensor> seeds;
  // Autograd uses events on this thread, whose device may be another rank's.
  c10::OptionalDeviceGuard device;
  for (auto& each : outside) {
    const at::Tensor leaf = leaf_of(*each.to.edge.function);
    if (leaf.defined() && !has_hooks(leaf)) continue;
    roots.push_back(each.to.edge);
    seeds.push_back(std::exchange(each.gradient, {}));
    if (!seeds.back().is_cpu()) device.reset_device(seeds.back().device());
  }
  // An argument may come from a forward(), whose backward pass needs what this thread holds.
  const CallerRunsBackward here;
  backward_from(roots, seeds);

  // Autograd would warn of leaves on several devices.
  for (auto& each : outside) {
    const at::Tensor leaf = leaf_of(*each.to.edge.function);
    if (!each.gradient.defined() || !leaf.requires_grad()) continue;
    at::Tensor own;
    accumulate_into(own, std::exchange(each.gradient, {}).to(leaf.scalar_type()), leaf);
    add_at_owner(leaf.mutable_grad(), std::move(own), leaf);
  }
}

}  // namespace tutti::dp::internal
