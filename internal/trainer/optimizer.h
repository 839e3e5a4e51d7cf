#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "tutti/internal/io/safetensors.h"

// The reference trainers' optimizer. LibTorch's own cannot save their state by parameter name, and
// do not use its fused kernels.
namespace tutti::trainer {

enum class Rule {
  kAdamW,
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
  double max_gradient_norm = 1;
};

// An optimizer with clipping, whose state has names and fits any number of devices. It leaves out a
// step whose loss or gradient is not finite, without waiting for the device to say so.
class Optimizer {
 public:
  // `state` is a module's, on one device. What requires a gradient is trained. BatchNorm's running
  // statistics are taken back after a step that is left out.
  Optimizer(const io::NamedTensors& state, const OptimizerOptions& options);

  // Updates the parameters that have gradients, and makes those undefined. Returns a 0-d bool: true
  // if the step was left out.
  at::Tensor step(double learning_rate, const at::Tensor& loss);

  // The parameters, and for kSgd the momentum of each.
  std::vector<at::Tensor> parameters() const;
  std::vector<at::Tensor> momenta() const;

  // The tensors themselves, to save or to overwrite, with names that start with `prefix`.
  io::NamedTensors state(const std::string& prefix) const;

 private:
  struct Slot {
    std::string name;
    at::Tensor parameter;
    at::Tensor mean;
    at::Tensor square;
    at::Tensor steps;
  };

  void keep_statistics(const at::Tensor& skipped);

  OptimizerOptions options_;
  std::vector<Slot> slots_;
  std::vector<at::Tensor> statistics_;
  // All the statistics after the last good step, joined.
  at::Tensor good_statistics_;
};

}  // namespace tutti::trainer
