#pragma once

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include <vector>

#include "tutti/internal/trainer/optimizer.h"

namespace tutti::trainer {

// What a rule remembers of one parameter. kSgd has only `mean`, its momentum.
struct Moments : torch::optim::OptimizerCloneableParamState<Moments> {
  // Zeros on `device`.
  Moments(const at::Tensor& parameter, Rule rule, c10::Device device);

  at::Tensor mean;
  at::Tensor square;
  at::Tensor steps;
};

// Applies an Optimizer's rule to parameters on one device, with LibTorch's fused kernels. It is a
// LibTorch optimizer so that a dp::ShardedOptimizer can run one for each share.
class FusedUpdate : public torch::optim::Optimizer {
 public:
  FusedUpdate(const std::vector<at::Tensor>& parameters, const OptimizerOptions& options);

  // Comes before each step. `skip` is a 0-d float on any device: 1 leaves the step out, 0 takes it.
  void prepare(double learning_rate, const at::Tensor& skip);
  at::Tensor step(LossClosure closure) override;

  // Null for a parameter of another share.
  const Moments* moments_of(const at::Tensor& parameter) const;

 private:
  OptimizerOptions options_;
  c10::Device device_;
  double learning_rate_ = 0;
  at::Tensor skip_;
};

}  // namespace tutti::trainer
