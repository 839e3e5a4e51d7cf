#include "tutti/internal/trainer/optimizer.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <cstdint>

#include "tutti/dp/clip.h"

namespace tutti::trainer {

Optimizer::Optimizer(const io::NamedTensors& state, const OptimizerOptions& options)
    : options_(options) {
  for (const auto& [name, tensor] : state) {
    if (tensor.requires_grad()) {
      const bool adam = options.rule != Rule::kSgd;
      slots_.push_back(
          {.name = name,
           .parameter = tensor,
           .mean = at::zeros_like(tensor),
           .square = adam ? at::zeros_like(tensor) : at::Tensor(),
           .steps = adam ? at::zeros({}, tensor.options().dtype(at::kFloat)) : at::Tensor()});
    } else if (name.ends_with("running_mean") || name.ends_with("running_var")) {
      statistics_.push_back(tensor);
    }
  }
  if (!statistics_.empty()) good_statistics_ = at::cat(statistics_);
}

at::Tensor Optimizer::step(double learning_rate, const at::Tensor& loss) {
  const c10::AutoGradMode no_grad(false);
  std::vector<at::Tensor> parameters, gradients, means, squares, steps;
  for (const Slot& slot : slots_) {
    at::Tensor& gradient = slot.parameter.mutable_grad();
    if (!gradient.defined()) continue;
    // The fused kernel walks all its tensors' memory in step.
    if (gradient.strides() != slot.mean.strides()) {
      gradient = at::empty_like(slot.mean).copy_(gradient);
    }
    parameters.push_back(slot.parameter);
    gradients.push_back(gradient);
    means.push_back(slot.mean);
    squares.push_back(slot.square);
    steps.push_back(slot.steps);
  }
  const at::Tensor norm = dp::clip_grad_norm(parameters, options_.max_gradient_norm);
  at::Tensor skipped = (loss + norm).isfinite().logical_not();
  const at::Tensor flag = skipped.to(at::kFloat);
  const OptimizerOptions& o = options_;
  if (!parameters.empty() && o.rule == Rule::kSgd) {
    at::_fused_sgd_(
        parameters, gradients, means, o.weight_decay, o.beta1, learning_rate, /*dampening=*/0,
        /*nesterov=*/false, /*maximize=*/false, /*is_first_step=*/false, /*grad_scale=*/{}, flag);
  } else if (!parameters.empty()) {
    using Update = decltype(&at::_ops::_fused_adamw_::call);
    const Update update =
        o.rule == Rule::kAdam ? at::_ops::_fused_adam_::call : at::_ops::_fused_adamw_::call;
    at::_foreach_add_(steps, 1 - flag, /*alpha=*/1);
    update(parameters, gradients, means, squares, /*max_exp_avg_sqs=*/{}, steps, learning_rate,
           o.beta1, o.beta2, o.weight_decay, /*eps=*/1e-8, /*amsgrad=*/false, /*maximize=*/false,
           /*grad_scale=*/{}, flag);
  }
  for (const at::Tensor& parameter : parameters) parameter.mutable_grad().reset();
  keep_statistics(skipped);
  return skipped;
}

void Optimizer::keep_statistics(const at::Tensor& skipped) {
  if (statistics_.empty()) return;
  good_statistics_.copy_(at::where(skipped, good_statistics_, at::cat(statistics_)));
  if (skipped.is_cpu() && !skipped.item<bool>()) return;
  std::vector<int64_t> sizes;
  for (const at::Tensor& tensor : statistics_) sizes.push_back(tensor.size(0));
  at::_foreach_copy_(statistics_, good_statistics_.split_with_sizes(sizes));
}

std::vector<at::Tensor> Optimizer::parameters() const {
  std::vector<at::Tensor> tensors;
  for (const Slot& slot : slots_) tensors.push_back(slot.parameter);
  return tensors;
}

std::vector<at::Tensor> Optimizer::momenta() const {
  std::vector<at::Tensor> tensors;
  for (const Slot& slot : slots_) tensors.push_back(slot.mean);
  return tensors;
}

io::NamedTensors Optimizer::state(const std::string& prefix) const {
  io::NamedTensors state;
  for (const Slot& slot : slots_) {
    state[prefix + slot.name + ".mean"] = slot.mean;
    if (!slot.square.defined()) continue;
    state[prefix + slot.name + ".square"] = slot.square;
    state[prefix + slot.name + ".steps"] = slot.steps;
  }
  if (good_statistics_.defined()) state[prefix + "good_statistics"] = good_statistics_;
  return state;
}

}  // namespace tutti::trainer
