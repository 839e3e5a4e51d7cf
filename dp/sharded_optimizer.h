#pragma once

#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>
#include <type_traits>
#include <vector>

#include "tutti/dp/data_parallel.h"

namespace tutti::dp {

// Divides the parameters among the replicas of all ranks. Each replica updates its share, on its
// own thread and device, and holds only that share of the optimizer's state.
//
//   dp::ShardedOptimizer optimizer(parallel, [](std::vector<torch::Tensor> share) {
//     return std::make_unique<torch::optim::AdamW>(share, 1e-3);
//   });
//
// The weights equal those of one optimizer for any rule that treats each parameter by itself, which
// all of LibTorch's do but LBFGS. Use it from one thread at a time, and step on every rank.
class ShardedOptimizer {
 public:
  // Called once for each share that is not empty.
  using Factory = std::function<std::unique_ptr<torch::optim::Optimizer>(std::vector<at::Tensor>)>;

  // Covers the parameters that the master has now. Throws std::invalid_argument if the factory
  // returns null.
  template <class Net>
  ShardedOptimizer(DataParallel<Net>& parallel, const Factory& factory)
      : ShardedOptimizer(internal::Access::engine(parallel), factory) {}

  // Updates the master from its gradients. Throws ReplicaError if an optimizer throws; other shares
  // may have been updated by then.
  void step();

  // Makes the master's gradients undefined.
  void zero_grad();

  // This process's optimizers, to set a learning rate or save their state. The state fits only the
  // same numbers of replicas and ranks.
  std::vector<torch::optim::Optimizer*> shards() const;

 private:
  struct Share {
    std::vector<at::Tensor> masters;
    // What the optimizer holds: the masters themselves, or copies on the replica's device.
    std::vector<at::Tensor> locals;
    std::unique_ptr<torch::optim::Optimizer> optimizer;
  };

  ShardedOptimizer(std::shared_ptr<internal::Engine> engine, const Factory& factory);
  void step_share(const Share& share) const;

  std::shared_ptr<internal::Engine> engine_;
  std::vector<std::vector<at::Tensor>> by_rank_;
  std::vector<Share> shares_;
};

}  // namespace tutti::dp
