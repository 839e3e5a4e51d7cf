#include "tutti/internal/trainer/optimizer.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <cstdint>

#include "tutti/dp/clip.h"
#include "tutti/internal/base/running_statistics.h"
#include "tutti/internal/trainer/muon.h"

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
      parameters_.push_back(tensor);
    } else if (base_internal::is_running_statistic(name)) {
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
    shares_.emplace_back(optimizer.get());
    return optimizer;
  };
  const auto adam = [&](auto stock) {
    return stock.betas({options_.beta1, options_.beta2})
        .eps(options_.epsilon)
        .weight_decay(options_.weight_decay);
  };
  if (options_.rule == Rule::kAdamW)
    return keep(std::make_unique<train::AdamW>(share, adam(torch::optim::AdamWOptions())));
  if (options_.rule == Rule::kMuon)
    return keep(std::make_unique<Muon>(share, adam(torch::optim::AdamWOptions())));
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

std::vector<at::Tensor> Optimizer::momenta() const {
  const char* name = options_.rule == Rule::kSgd ? "momentum_buffer" : "exp_avg";
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& parameter : parameters_) {
    at::Tensor& momentum = tensors.emplace_back();
    const auto look_in = [&](auto* optimizer) {
      if (optimizer->state().count(parameter.unsafeGetTensorImpl()))
        momentum = optimizer->state_of(parameter).at(name);
    };
    for (const auto& share : shares_) std::visit(look_in, share);
  }
  return tensors;
}

void Optimizer::add_to(train::Checkpoints& checkpoints, const std::string& name) {
  checkpoints.add(name, *all_shares_);
  if (good_statistics_.defined()) checkpoints.add(name + "_statistics", good_statistics_);
}

}  // namespace tutti::trainer
