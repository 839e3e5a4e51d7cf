#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include <memory>
#include <vector>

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
  void add(const at::Tensor& parameter, const std::shared_ptr<torch::autograd::Node>& node);
  void clear();

 private:
  struct Link {
    at::Tensor parameter;
    torch::autograd::Edge before;
  };
  std::vector<Link> links_;
};

// Links the trainable parameters of all replicas to one node, which sums their gradients in the
// order of the replicas and passes them to the master's. It is differentiable itself.
// `parameters[0]` is the master's list, whose links go to `master`, if given.
void link_to_master(const std::vector<const std::vector<at::Tensor>*>& parameters,
                    int64_t bucket_bytes, Links* master, Links& others);

}  // namespace tutti::dp::internal
