#include "tutti/internal/trainer/optimizer.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <cstddef>
#include <cstdint>

#include "tutti/dp/clip.h"
#include "tutti/internal/trainer/fused_update.h"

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
  all_shares_ = divide(parameters_, [&](const std::vector<at::Tensor>& share) {
    auto update = std::make_unique<FusedUpdate>(share, options);
    updates_.push_back(update.get());
    return update;
  });
}

at::Tensor Optimizer::step(double learning_rate, const at::Tensor& loss) {
  const c10::AutoGradMode no_grad(false);
  const at::Tensor norm = dp::clip_grad_norm(parameters_, options_.max_gradient_norm);
  at::Tensor skipped = (loss + norm).isfinite().logical_not();
  const at::Tensor flag = skipped.to(at::kFloat);
  for (FusedUpdate* update : updates_) update->prepare(learning_rate, flag);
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

Moments Optimizer::moments_of(const at::Tensor& parameter) const {
  for (const FusedUpdate* update : updates_) {
    if (const Moments* moments = update->moments_of(parameter)) return *moments;
  }
  return {parameter, options_.rule, c10::kMeta};
}

std::vector<at::Tensor> Optimizer::momenta() const {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& parameter : parameters_) tensors.push_back(moments_of(parameter).mean);
  return tensors;
}

io::NamedTensors Optimizer::state(const std::string& prefix) const {
  io::NamedTensors state;
  for (size_t i = 0; i < names_.size(); ++i) {
    const Moments moments = moments_of(parameters_[i]);
    state[prefix + names_[i] + ".mean"] = moments.mean;
    if (!moments.square.defined()) continue;
    state[prefix + names_[i] + ".square"] = moments.square;
    state[prefix + names_[i] + ".steps"] = moments.steps;
  }
  if (good_statistics_.defined()) state[prefix + "good_statistics"] = good_statistics_;
  return state;
}

}  // namespace tutti::trainer
