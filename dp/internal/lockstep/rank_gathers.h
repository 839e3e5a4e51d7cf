#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>

#include "tutti/dp/internal/lockstep/peers.h"

namespace tutti::dp::internal {

// Peers::gather and sum for a graph that the caller differentiates later. The gradients are
// exchanged too, and every rank must do that in the same order, whatever else its graph holds. So
// each gather depends on the one before it, and a backward pass that starts at last() runs them all
// in turn.
class RankGathers : public std::enable_shared_from_this<RankGathers> {
 public:
  explicit RankGathers(Peers& peers) : peers_(peers) {}

  Gathered gather(const std::string& what, const at::Tensor& rows);
  at::Tensor sum(const std::string& what, const at::Tensor& tensor, bool present = true);
  // A sum of which only the gradient is exchanged.
  at::Tensor known_sum(const std::string& what, const at::Tensor& tensor);

  // A 0-d tensor that depends on every differentiable gather so far, or undefined.
  at::Tensor& last() { return last_; }

 private:
  // Makes `result` depend on `own`, which is all of it or its rows from `offset` on.
  at::Tensor attach(const at::Tensor& result, const std::string& what, const at::Tensor& own,
                    std::optional<int64_t> offset);

  Peers& peers_;
  at::Tensor last_;
};

}  // namespace tutti::dp::internal
