#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/function.h>

#include <functional>
#include <memory>
#include <vector>

// Looking into autograd's graphs, and hooking their nodes.
namespace tutti::dp::internal {

// Calls `visit` once for each node that the tensors depend on. If it returns false, the walk does
// not go on through that node. Graphs of one shape are walked in one order.
void walk_graph(const torch::autograd::edge_list& roots,
                const std::function<bool(torch::autograd::Node&)>& visit);

// The edges of those tensors that need a gradient.
torch::autograd::edge_list edges_of(const std::vector<at::Tensor>& tensors);

// The edge of a tensor that needs a gradient, or else an invalid one.
torch::autograd::Edge edge_of(const at::Tensor& tensor);

// What autograd knows of the tensor at an edge.
inline const torch::autograd::InputMetadata& tensor_at(const torch::autograd::Edge& edge) {
  return edge.function->input_metadata(edge.input_nr);
}
// Gives the node one more input.
void add_input(torch::autograd::Node& node, const torch::autograd::InputMetadata& like);

// Call it after changing a node's edges. An in-place operator on a view wraps the real node, and
// checks that both agree.
void update_wrapped_node(torch::autograd::Node& node);

// Tensor::backward and autograd::grad, from edges.
void backward_from(const torch::autograd::edge_list& roots, const std::vector<at::Tensor>& seeds,
                   bool keep_graph = false);
std::vector<at::Tensor> gradients_at(const torch::autograd::edge_list& wanted,
                                     const torch::autograd::edge_list& roots,
                                     const std::vector<at::Tensor>& seeds, bool keep_graph,
                                     bool create_graph = false);

// The leaf whose grad() the node writes, or undefined.
at::Tensor leaf_of(const torch::autograd::Node& node);

// Whether the user has hooked the node, or one of its results.
bool is_hooked(torch::autograd::Node& node);

// Whether the user wrote its backward, which then need not be linear in the gradient.
bool is_users_function(const torch::autograd::Node& node);

// A node that runs another in its place.
struct ProxyNode : torch::autograd::Node {
  using Node::Node;
  bool hides_users_function = false;
};

// While it lives, a backward pass that this thread starts runs on it alone, and so in a fixed
// order.
class CallerRunsBackward {
 public:
  CallerRunsBackward() { c10::AutogradState::get_tls_state().set_multithreading_enabled(false); }
  CallerRunsBackward(const CallerRunsBackward&) = delete;
  ~CallerRunsBackward() { c10::AutogradState::get_tls_state().set_multithreading_enabled(before_); }

 private:
  bool before_ = c10::AutogradState::get_tls_state().get_multithreading_enabled();
};

// Takes the hooks off some leaves while it lives, so that they see no part of a gradient before the
// whole.
class PausedHooks {
 public:
  explicit PausedHooks(const std::vector<at::Tensor>& leaves);
  PausedHooks(PausedHooks&&) noexcept = default;
  ~PausedHooks();

 private:
  struct Taken {
    at::Tensor leaf;
    std::vector<std::unique_ptr<torch::autograd::FunctionPreHook>> before;
    std::unique_ptr<torch::autograd::PostAccumulateGradHook> after;
  };
  std::vector<Taken> taken_;
};

// A node that takes the place of a leaf's own for a while.
struct StandInNode : torch::autograd::Node {
  using Node::Node;
  at::Tensor leaf;
};

// Keeps the hooks on the node's tensors from running when they get no gradient at all.
void spare_hooks_undefined(torch::autograd::Node& node);

// Calls `action` whenever the node is about to run, on its thread.
void before_backward(torch::autograd::Node& node, std::function<void()> action);

}  // namespace tutti::dp::internal
