#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include <vector>

#include "tutti/internal/base/libtorch.h"

// A module's typed handles point at its own parameters, so we cannot swap those for others. We give
// them a grad_fn instead, which decides where their gradients go.
namespace tutti::dp::internal {

// Redirects parameters' gradients until it is destroyed or cleared.
class Links {
 public:
  Links() = default;
  Links(Links&&) noexcept = default;
  ~Links() { clear(); }

  // Makes `parameter` the next input of `node`.
  void add(const at::Tensor& parameter, const base_internal::NodePtr& node);
  // Or an input that the node has already.
  void add(const at::Tensor& parameter, torch::autograd::Edge edge);
  void clear();

 private:
  struct Link {
    at::Tensor parameter;
    torch::autograd::Edge before;
  };
  std::vector<Link> links_;
};

}  // namespace tutti::dp::internal
