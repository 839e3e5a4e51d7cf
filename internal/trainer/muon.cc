#include "tutti/internal/trainer/muon.h"

#include <ATen/Functions.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "tutti/internal/base/thread_budget.h"

namespace tutti::trainer {
namespace {

// Five Newton-Schulz steps, which bring the singular values near 1.
at::Tensor orthogonalised(const at::Tensor& matrix) {
  if (matrix.size(0) > matrix.size(1)) return orthogonalised(matrix.t()).t();
  at::Tensor x = matrix / matrix.norm().clamp_min(1e-7);
  for (int i = 0; i < 5; ++i) {
    const at::Tensor gram = x.mm(x.t());
    const at::Tensor polynomial = gram.mm(gram).mul_(2.0315).sub_(gram, 4.775);
    polynomial.diagonal().add_(3.4445);
    x = polynomial.mm(x);
  }
  return x;
}

struct MatrixUpdate {
  at::Tensor weight, gradient, momentum;
  const torch::optim::AdamWOptions* options;

  // `skipped` is undefined or a 0-d bool.
  void apply(const at::Tensor& skipped) const {
    const c10::AutoGradMode no_grad(false);
    const double beta = std::get<0>(options->betas());
    const auto set = [&](const at::Tensor& to, const at::Tensor& from) {
      to.copy_(skipped.defined() ? at::where(skipped.to(to.device()), to, from) : from);
    };
    set(momentum, gradient.lerp(momentum, beta));
    const at::Tensor direction = orthogonalised(gradient.lerp(momentum, beta).flatten(1));
    const double size = 0.2 * std::sqrt(std::ranges::max(direction.sizes()));
    set(weight, (weight * (1 - options->lr() * options->weight_decay()))
                    .sub_(direction.reshape_as(weight), options->lr() * size));
  }
};

}  // namespace

at::Tensor Muon::step(LossClosure closure) {
  TORCH_CHECK(!closure, "Muon takes no closure");
  const at::Tensor& skipped = skip_flag();
  std::vector<MatrixUpdate> on_cpu;
  for (const auto& group : param_groups()) {
    for (const at::Tensor& weight : group.params()) {
      if (weight.dim() != 4 || weight.size(1) == 1 || !weight.grad().defined()) continue;
      MatrixUpdate update{weight, std::exchange(weight.mutable_grad(), {}),
                          state_of(weight).at("exp_avg"),
                          &dynamic_cast<const torch::optim::AdamWOptions&>(group.options())};
      if (weight.is_cpu()) {
        on_cpu.push_back(std::move(update));
      } else {
        update.apply(skipped);
      }
    }
  }
  at::parallel_for(0, std::ssize(on_cpu), 1, [&](int64_t begin, int64_t end) {
    const base_internal::ThreadBudget one_thread(1);
    for (int64_t i = begin; i < end; ++i) on_cpu[i].apply(skipped);
  });
  return train::AdamW::step();
}

}  // namespace tutti::trainer
