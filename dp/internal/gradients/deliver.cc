#include "tutti/dp/internal/gradients/deliver.h"

#include <ATen/core/grad_mode.h>

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/variable.h>

#include <utility>

#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {
namespace {

bool has_hooks(const at::Tensor& parameter) {
  namespace impl = torch::autograd::impl;
  return !parameter.is_leaf() || !impl::hooks(parameter).empty() ||
         impl::post_acc_grad_hooks(parameter) != nullptr;
}

void add_to_master(const std::vector<at::Tensor>& parameters, Gradients means) {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!means[i].defined() || !parameters[i].requires_grad() || !has_hooks(parameters[i]))
      continue;
    roots.push_back(parameters[i]);
    seeds.push_back(std::exchange(means[i], {}));
  }
  if (!roots.empty()) torch::autograd::backward(roots, seeds);

  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!means[i].defined() || !parameters[i].requires_grad()) continue;
    auto& gradient = parameters[i].mutable_grad();
    gradient = is_dense(gradient) ? gradient.add_(means[i]) : add_gradients(gradient, means[i]);
  }
}

}  // namespace

at::Tensor deliver(const ReplicaSet& replicas, Gradients means, const Sums& sums) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  auto loss = sums.loss.mean();
  if (Scale::is_known_zero(sums.loss.count)) return loss;
  // Autograd goes first, since it may throw.
  backward_outside(sums.outside);
  add_to_master(replicas.parameters(0), std::move(means));
  return loss;
}

void backward_outside(const std::vector<OutsideGradient>& outside) {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (const auto& each : outside) {
    if (!has_hooks(each.target)) continue;
    roots.push_back(each.target);
    seeds.push_back(each.gradient);
  }
  // An argument may come from a forward() across ranks, which needs what this thread holds.
  const CallerRunsBackward here;
  if (!roots.empty()) torch::autograd::backward(roots, seeds);

  // Autograd would warn of leaves on several devices.
  for (const auto& each : outside) {
    if (has_hooks(each.target)) continue;
    accumulate_into(each.target.mutable_grad(), each.gradient.to(each.target.scalar_type()),
                    each.target);
  }
}

}  // namespace tutti::dp::internal
