#pragma once

#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tutti/dp/data_parallel.h"

namespace tutti::dp {

class ShardedOptimizer;

namespace internal {
class OptimizerState;
struct OptimizerAccess {
  // Of a plain or a sharded optimizer. `names` has its tensors' names, by their TensorImpl.
  static OptimizerState state_of(torch::optim::Optimizer& optimizer,
                                 const std::unordered_map<void*, std::string>& names);
  // Every rank calls it, and throws if a group's options differ between them.
  static void check_ranks_agree(ShardedOptimizer& optimizer);
};
}  // namespace internal

// Divides the parameters among the replicas of all ranks. Each replica updates its share, on its
// own thread and device, and holds only that share of the optimizer's state.
//
//   dp::ShardedOptimizer optimizer(parallel, [](std::vector<torch::Tensor> share) {
//     return std::make_unique<torch::optim::AdamW>(share, 1e-3);
//   });
//   torch::optim::StepLR scheduler(optimizer, 10, 0.5);
//
// The weights equal those of one optimizer for any rule that treats each parameter by itself, which
// all of LibTorch's do but LBFGS. Use it from one thread at a time, and step on every rank.
//
// param_groups() has the factory's groups, and changes to their options apply from the next step.
// zero_grad() clears every covered parameter. state() stays empty, since the shards hold the state.
class ShardedOptimizer : public torch::optim::Optimizer {
 public:
  // Called once for each share that is not empty, with the master's own tensors. A rank without a
  // share calls it once with a parameter of another rank, to learn the groups.
  //
  // The optimizer may list more than the share: the master's other parameters are dropped from it,
  // and a tensor from outside the master is stepped once on every rank. A parameter that it leaves
  // out is not updated. Make the same groups in every call, even if some are empty.
  using Factory = std::function<std::unique_ptr<torch::optim::Optimizer>(std::vector<at::Tensor>)>;

  // Covers the parameters that the master has now. Throws std::invalid_argument if the factory
  // returns null.
  template <class Net>
  ShardedOptimizer(DataParallel<Net>& parallel, const Factory& factory)
      : ShardedOptimizer(internal::Access::engine(parallel), std::nullopt, factory) {}

  // Covers only `parameters`. Throws std::invalid_argument unless they are the master's.
  template <class Net>
  ShardedOptimizer(DataParallel<Net>& parallel, std::vector<at::Tensor> parameters,
                   const Factory& factory)
      : ShardedOptimizer(internal::Access::engine(parallel), std::move(parameters), factory) {}

  ShardedOptimizer(ShardedOptimizer&&) noexcept;
  ShardedOptimizer& operator=(ShardedOptimizer&&) noexcept;
  ~ShardedOptimizer() override;

  // Updates the master from its gradients. A closure is called once, first, and its loss returned.
  // Throws std::logic_error if groups or parameters were added or removed. Throws ReplicaError if
  // an optimizer throws; other shares may have been updated by then. If a group's options differ
  // between ranks, all throw std::runtime_error and nothing is updated.
  at::Tensor step(LossClosure closure = nullptr) override;

  // Writes the state and options by parameter name. Every rank must call it, and gets all of them.
  void save(torch::serialize::OutputArchive& archive) const override;

  // Reads what save() wrote on any numbers of replicas and ranks, and involves no other rank. If
  // the archive does not fit, throws std::invalid_argument and keeps the state and options.
  void load(torch::serialize::InputArchive& archive) override;

  // This process's optimizers. You may read their state and change their options.
  std::vector<torch::optim::Optimizer*> shards() const;

 private:
  friend internal::OptimizerAccess;
  struct Parts;

  ShardedOptimizer(std::shared_ptr<internal::Engine> engine,
                   const std::optional<std::vector<at::Tensor>>& parameters,
                   const Factory& factory);

  std::shared_ptr<internal::Engine> engine_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tutti::dp
