#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>

#include "tutti/dp/internal/communicators/peers.h"

namespace tutti::dp::internal {

// Peers::gather for a graph that the caller differentiates later. The gradients are exchanged too,
// and every rank must do that in the same order, whatever else its graph holds. So each gather
// depends on the one before it, and a backward pass that starts at last() runs them all in turn.
class RankGathers : public std::enable_shared_from_this<RankGathers> {
 public:
  explicit RankGathers(Peers& peers) : peers_(peers) {}

  Gathered gather(const std::string& what, const at::Tensor& rows);

  // A 0-d tensor that depends on every differentiable gather so far, or undefined.
  at::Tensor& last() { return last_; }

 private:
  Peers& peers_;
  at::Tensor last_;
};

}  // namespace tutti::dp::internal
