#include "tutti/internal/trainer/fused_update.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>
#include <torch/optim/sgd.h>

#include <memory>

#include "tutti/internal/transport/link.h"

namespace tutti::trainer {
namespace {

// The fused kernels walk all their tensors' memory in step.
at::Tensor laid_out_like(const at::Tensor& parameter, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.strides() == parameter.strides()) return tensor;
  return at::empty_like(parameter).copy_(tensor);
}

}  // namespace

Moments::Moments(const at::Tensor& parameter, Rule rule, c10::Device device)
    : mean(at::zeros_like(parameter, at::TensorOptions(device))) {
  if (rule == Rule::kSgd) return;
  square = at::zeros_like(mean);
  steps = at::zeros({}, mean.options().dtype(at::kFloat));
}

// The group's options are never read. Those of a stock type cost a ShardedOptimizer the least.
FusedUpdate::FusedUpdate(const std::vector<at::Tensor>& parameters, const OptimizerOptions& options)
    : Optimizer(parameters, std::make_unique<torch::optim::SGDOptions>(0)),
      options_(options),
      device_(parameters.empty() ? c10::kCPU : parameters[0].device()) {
  for (const at::Tensor& parameter : parameters) {
    state_[parameter.unsafeGetTensorImpl()] =
        std::make_unique<Moments>(parameter, options.rule, device_);
  }
}

void FusedUpdate::prepare(double learning_rate, const at::Tensor& skip) {
  learning_rate_ = learning_rate;
  skip_ = transport_internal::move_to(skip, device_);
}

at::Tensor FusedUpdate::step(LossClosure closure) {
  at::Tensor loss = closure ? closure() : at::Tensor();
  const c10::AutoGradMode no_grad(false);
  std::vector<at::Tensor> parameters, gradients, means, squares, steps;
  for (const at::Tensor& parameter : param_groups_[0].params()) {
    const at::Tensor& gradient = parameter.grad();
    if (!gradient.defined()) continue;
    const Moments& moments = *moments_of(parameter);
    parameters.push_back(parameter);
    gradients.push_back(laid_out_like(parameter, gradient));
    means.push_back(moments.mean);
    squares.push_back(moments.square);
    steps.push_back(moments.steps);
  }
  if (parameters.empty()) return loss;
  const OptimizerOptions& o = options_;
  if (o.rule == Rule::kSgd) {
    at::_fused_sgd_(
        parameters, gradients, means, o.weight_decay, o.beta1, learning_rate_, /*dampening=*/0,
        /*nesterov=*/false, /*maximize=*/false, /*is_first_step=*/false, /*grad_scale=*/{}, skip_);
    return loss;
  }
  using Update = decltype(&at::_ops::_fused_adamw_::call);
  const Update update =
      o.rule == Rule::kAdam ? at::_ops::_fused_adam_::call : at::_ops::_fused_adamw_::call;
  at::_foreach_add_(steps, 1 - skip_, /*alpha=*/1);
  update(parameters, gradients, means, squares, /*max_exp_avg_sqs=*/{}, steps, learning_rate_,
         o.beta1, o.beta2, o.weight_decay, /*eps=*/1e-8, /*amsgrad=*/false, /*maximize=*/false,
         /*grad_scale=*/{}, skip_);
  return loss;
}

const Moments* FusedUpdate::moments_of(const at::Tensor& parameter) const {
  const auto found = state_.find(parameter.unsafeGetTensorImpl());
  return found == state_.end() ? nullptr : static_cast<const Moments*>(found->second.get());
}

}  // namespace tutti::trainer
