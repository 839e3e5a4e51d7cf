#pragma once

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/optimizers.h"

// The reference trainers' optimizer: one of //train's, with what their runs need around it.
namespace tutti::trainer {

enum class Rule {
  kAdamW,
  kMuon,
  // The next two add the weight decay to the gradient.
  kAdam,
  // With beta1 as its momentum.
  kSgd,
};

struct OptimizerOptions {
  Rule rule = Rule::kAdamW;
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.98;
  double epsilon = 1e-8;
  double max_gradient_norm = 1;
};

// An optimizer with clipping. It leaves out a
// step whose loss or gradient is not finite, without waiting for the device to say so.
class Optimizer {
 public:
  // `state` is a module's, on one device. What requires a gradient is trained. BatchNorm's running
  // statistics are taken back after a step that is left out.
  Optimizer(const io::NamedTensors& state, const OptimizerOptions& options);

  // The same for a wrapper's model, through a dp::ShardedOptimizer: each replica of each rank
  // updates a share of the parameters, and keeps only their state. Its steps may come under
  // hold_weights(). With dp::Options::shard_gradients, the gradients are divided likewise.
  template <class Net>
  Optimizer(dp::DataParallel<Net>& parallel, const OptimizerOptions& options)
      : Optimizer(io::state_of(*parallel.module()), options,
                  [&](const std::vector<at::Tensor>& parameters, const Factory& factory) {
                    return std::make_unique<dp::ShardedOptimizer>(parallel, parameters, factory);
                  }) {}

  // Updates the parameters that have gradients, and makes those undefined. Returns a 0-d bool: true
  // if the step was left out. Every rank must call it, with the same loss.
  at::Tensor step(double learning_rate, const at::Tensor& loss);

  const std::vector<at::Tensor>& parameters() const { return parameters_; }
  // The mean gradient of each parameter, on its share's device. It is undefined before the
  // parameter's first step, and on other ranks.
  std::vector<at::Tensor> momenta() const;

  void add_to(train::Checkpoints& checkpoints, const std::string& name = "optimizer");

 private:
  using Factory = dp::ShardedOptimizer::Factory;
  // Divides the parameters into shares, and returns what steps them all.
  using Divide = std::function<std::unique_ptr<torch::optim::Optimizer>(
      const std::vector<at::Tensor>&, const Factory&)>;

  Optimizer(const io::NamedTensors& state, const OptimizerOptions& options, const Divide& divide);

  std::unique_ptr<torch::optim::Optimizer> make_share(const std::vector<at::Tensor>& share);
  void keep_statistics(const at::Tensor& skipped);

  OptimizerOptions options_;
  std::vector<at::Tensor> parameters_;
  // It owns the shares.
  std::shared_ptr<torch::optim::Optimizer> all_shares_;
  std::vector<std::variant<train::AdamW*, train::Adam*, train::SGD*>> shares_;
  std::vector<at::Tensor> statistics_;
  // All the statistics after the last good step, joined.
  at::Tensor good_statistics_;
};

}  // namespace tutti::trainer
