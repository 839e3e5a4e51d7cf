#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

// Options::shard_gradients: who keeps which gradient. A parameter's grad() is on its owner's
// device, so that zero_grad() works as ever. On the other ranks it is a placeholder.
namespace tutti::dp::internal {

struct Owner {
  int rank;
  // Known only on that rank.
  size_t replica = 0;
};

// By parameter; unset for one whose whole gradient goes to the master of every rank. Empty if all
// do.
using Owners = std::vector<std::optional<Owner>>;

// How a wrapper's living ShardedOptimizers divide its parameters. Thread-safe.
class Ownership {
 public:
  using Claim = std::unordered_map<const void*, Owner>;

  // It counts while the result lives, and before all earlier ones.
  std::shared_ptr<const Claim> add(Claim claim);
  Owners of(const std::vector<at::Tensor>& parameters) const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<const Claim>> claims_;
};

// Stands for a gradient that another rank keeps. It can be cleared, and any other use throws an
// error that says so.
at::Tensor kept_elsewhere(const at::Tensor& parameter);
bool is_kept_elsewhere(const at::Tensor& gradient);

// Adds `gradient`, whose memory `slot` may take over, for `parameter`. If one of the two is with an
// owner, so is the sum.
void add_at_owner(at::Tensor& slot, at::Tensor gradient, const at::Tensor& parameter);

}  // namespace tutti::dp::internal
