#include "tutti/dp/internal/gradients/deliver.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/variable.h>

#include <utility>

#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {
namespace {

void backward_outside(const std::vector<OutsideGradient>& outside, const Scale& scale) {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (const auto& [target, gradient] : outside) {
    roots.push_back(target);
    seeds.push_back(scale.times(gradient));
  }
  if (!roots.empty()) torch::autograd::backward(roots, seeds);
}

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
  if (!sums.outside.empty()) backward_outside(sums.outside, Scale(sums.loss.count));
  add_to_master(replicas.parameters(0), std::move(means));
  return loss;
}

Gradients deliver_outside(const std::vector<at::Tensor>& parameters,
                          const std::vector<OutsideGradient>& outside, const Scale& scale) {
  Gradients gradients(parameters.size());
  const auto swap_all = [&] {
    for (size_t i = 0; i < parameters.size(); ++i)
      std::swap(gradients[i], parameters[i].mutable_grad());
  };
  {
    swap_all();
    const auto swap_back = c10::make_scope_exit(swap_all);
    backward_outside(outside, scale);
  }
  return gradients;
}

}  // namespace tutti::dp::internal
