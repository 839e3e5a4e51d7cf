#include "tutti/internal/trainer/optimizer.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <cstddef>
#include <cstdint>

#include "tutti/dp/clip.h"

namespace tutti::trainer {

Optimizer::Optimizer(const io::NamedTensors& state, const OptimizerOptions& options)
    : Optimizer(state, options,
                [](const std::vector<at::Tensor>& parameters, const Factory& factory) {
                  return factory(parameters);
                }) {}

Optimizer::Optimizer(const io::NamedTensors& state, const OptimizerOptions& options,
                     const Divide& divide)
    : options_(options) {
  for (const auto& [name, tensor] : state) {
    if (tensor.requires_grad()) {
      names_.push_back(name);
      parameters_.push_back(tensor);
    } else if (name.ends_with("running_mean") || name.ends_with("running_var")) {
      statistics_.push_back(tensor);
    }
  }
  if (!statistics_.empty()) good_statistics_ = at::cat(statistics_);
  all_shares_ =
      divide(parameters_, [&](const std::vector<at::Tensor>& share) { return make_share(share); });
}

std::unique_ptr<torch::optim::Optimizer> Optimizer::make_share(
    const std::vector<at::Tensor>& share) {
  const auto keep = [&](auto optimizer) -> std::unique_ptr<torch::optim::Optimizer> {
    // Only now are the parameters on the share's device, where their state belongs.
    for (const at::Tensor& parameter : share) optimizer->state_of(parameter);
    shares_.emplace_back(optimizer.get());
    return optimizer;
  };
  const auto adam = [&](auto stock) {
    return stock.betas({options_.beta1, options_.beta2}).weight_decay(options_.weight_decay);
  };
  if (options_.rule == Rule::kAdamW)
    return keep(std::make_unique<train::AdamW>(share, adam(torch::optim::AdamWOptions())));
  if (options_.rule == Rule::kAdam)
    return keep(std::make_unique<train::Adam>(share, adam(torch::optim::AdamOptions())));
  return keep(std::make_unique<train::SGD>(
      share,
      torch::optim::SGDOptions(0).momentum(options_.beta1).weight_decay(options_.weight_decay)));
}

at::Tensor Optimizer::step(double learning_rate, const at::Tensor& loss) {
  const c10::AutoGradMode no_grad(false);
  const at::Tensor norm = dp::clip_grad_norm(parameters_, options_.max_gradient_norm);
  at::Tensor skipped = (loss + norm).isfinite().logical_not();
  for (const auto& share : shares_)
    std::visit([&](auto* optimizer) { optimizer->skip_next_step_if(skipped); }, share);
  for (auto& group : all_shares_->param_groups()) group.options().set_lr(learning_rate);
  all_shares_->step(nullptr);
  for (const at::Tensor& parameter : parameters_) parameter.mutable_grad().reset();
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

// Under the endings of their names in a checkpoint.
io::NamedTensors Optimizer::moments_of(const at::Tensor& parameter) const {
  io::NamedTensors own;
  const auto look_in = [&](auto* optimizer) {
    if (optimizer->state().count(parameter.unsafeGetTensorImpl()))
      own = optimizer->state_of(parameter);
  };
  for (const auto& share : shares_) std::visit(look_in, share);
  const auto find = [&](const char* name, at::IntArrayRef shape, at::ScalarType type) {
    return own.empty() ? at::empty(shape, at::device(c10::kMeta).dtype(type)) : own.at(name);
  };
  const auto moment = [&](const char* name) {
    return find(name, parameter.sizes(), parameter.scalar_type());
  };
  if (options_.rule == Rule::kSgd) return {{".mean", moment("momentum_buffer")}};
  return {{".mean", moment("exp_avg")},
          {".square", moment("exp_avg_sq")},
          {".steps", find("step", {}, at::kFloat)}};
}

std::vector<at::Tensor> Optimizer::momenta() const {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& parameter : parameters_)
    tensors.push_back(moments_of(parameter).at(".mean"));
  return tensors;
}

io::NamedTensors Optimizer::state(const std::string& prefix) const {
  io::NamedTensors state;
  for (size_t i = 0; i < names_.size(); ++i) {
    for (const auto& [ending, tensor] : moments_of(parameters_[i]))
      state[prefix + names_[i] + ending] = tensor;
  }
  if (good_statistics_.defined()) state[prefix + "good_statistics"] = good_statistics_;
  return state;
}

}  // namespace tutti::trainer
