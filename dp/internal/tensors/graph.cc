#include "tutti/dp/internal/tensors/graph.h"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/tensor.h>

#include <algorithm>
#include <string_view>
#include <typeinfo>
#include <utility>

namespace tutti::dp::internal {
namespace {

class ActionHook final : public torch::autograd::FunctionPreHook {
 public:
  explicit ActionHook(std::function<void()> action) : action_(std::move(action)) {}

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& gradients) override {
    action_();
    return gradients;
  }

 private:
  std::function<void()> action_;
};

class IfDefinedHook final : public torch::autograd::FunctionPreHook {
 public:
  explicit IfDefinedHook(std::unique_ptr<FunctionPreHook> hook) : hook_(std::move(hook)) {}

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& gradients) override {
    return std::ranges::any_of(gradients, &at::Tensor::defined) ? (*hook_)(gradients) : gradients;
  }

 private:
  std::unique_ptr<FunctionPreHook> hook_;
};

// By its mangled name, which for a torch::autograd::Function holds the function's.
template <class Object>
bool is_tuttis(const Object& object) {
  return std::string_view(typeid(object).name()).find("N5tutti") != std::string_view::npos;
}

}  // namespace

void walk_graph(const torch::autograd::edge_list& roots,
                const std::function<bool(torch::autograd::Node&)>& visit) {
  ska::flat_hash_set<const torch::autograd::Node*> seen(1024);
  std::vector<torch::autograd::Node*> stack;
  const auto follow = [&](const torch::autograd::edge_list& edges) {
    for (const auto& edge : edges) {
      if (edge.is_valid() && seen.insert(edge.function.get()).second)
        stack.push_back(edge.function.get());
    }
  };
  follow(roots);
  while (!stack.empty()) {
    auto* node = stack.back();
    stack.pop_back();
    if (visit(*node)) follow(node->next_edges());
  }
}

torch::autograd::edge_list edges_of(const std::vector<at::Tensor>& tensors) {
  torch::autograd::edge_list edges;
  for (const auto& tensor : tensors) {
    if (tensor.defined() && tensor.requires_grad())
      edges.push_back(torch::autograd::impl::gradient_edge(tensor));
  }
  return edges;
}

torch::autograd::Edge edge_of(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() ? torch::autograd::impl::gradient_edge(tensor)
                                                    : torch::autograd::Edge();
}

void add_input(torch::autograd::Node& node, const torch::autograd::InputMetadata& like) {
  // It can be copied, but not assigned.
  auto* metadata = &node.mutable_input_metadata(
      node.add_input_metadata(torch::autograd::Node::undefined_input()));
  std::destroy_at(metadata);
  std::construct_at(metadata, like);
}

void update_wrapped_node(torch::autograd::Node& node) {
  if (typeid(node) != typeid(torch::autograd::CopySlices)) return;
  if (const auto& wrapped = static_cast<torch::autograd::CopySlices&>(node).fn)
    std::copy(node.next_edges().begin() + 1, node.next_edges().end(),
              wrapped->next_edges().begin() + 1);
}

void backward_from(const torch::autograd::edge_list& roots, const std::vector<at::Tensor>& seeds,
                   bool keep_graph) {
  if (roots.empty()) return;
  torch::autograd::Engine::get_default_engine().execute(
      roots, seeds, keep_graph, /*create_graph=*/false, /*accumulate_grad=*/true);
}

std::vector<at::Tensor> gradients_at(const torch::autograd::edge_list& wanted,
                                     const torch::autograd::edge_list& roots,
                                     const std::vector<at::Tensor>& seeds, bool keep_graph,
                                     bool create_graph) {
  if (roots.empty() || wanted.empty()) return std::vector<at::Tensor>(wanted.size());
  return torch::autograd::Engine::get_default_engine().execute(
      roots, seeds, keep_graph, create_graph, /*accumulate_grad=*/false, wanted);
}

at::Tensor leaf_of(const torch::autograd::Node& node) {
  if (node.num_outputs() > 0) return {};
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(&node);
  return accumulator ? accumulator->variable : at::Tensor();
}

bool is_hooked(torch::autograd::Node& node) {
  const auto is_users = [](const auto& hook) { return !is_tuttis(*hook); };
  return !node.tensor_pre_hooks().empty() || std::ranges::any_of(node.pre_hooks(), is_users) ||
         std::ranges::any_of(node.post_hooks(), is_users);
}

bool is_users_function(const torch::autograd::Node& node) {
  const std::string_view name = typeid(node).name();
  if (name.starts_with("N5torch") && name.find("CppNode") == std::string_view::npos) return false;
  const auto* proxy = dynamic_cast<const ProxyNode*>(&node);
  return proxy ? proxy->hides_users_function : !is_tuttis(node);
}

PausedHooks::PausedHooks(const std::vector<at::Tensor>& leaves) {
  namespace impl = torch::autograd::impl;
  for (const auto& leaf : leaves) {
    if (!leaf.requires_grad() || (impl::hooks(leaf).empty() && !impl::post_acc_grad_hooks(leaf)))
      continue;
    taken_.push_back(
        {leaf, std::exchange(impl::hooks(leaf), {}), std::move(impl::post_acc_grad_hooks(leaf))});
  }
}

PausedHooks::~PausedHooks() {
  for (auto& [leaf, before, after] : taken_) {
    torch::autograd::impl::hooks(leaf) = std::move(before);
    torch::autograd::impl::post_acc_grad_hooks(leaf) = std::move(after);
  }
}

void spare_hooks_undefined(torch::autograd::Node& node) {
  for (auto& hook : node.tensor_pre_hooks()) {
    if (!is_tuttis(*hook)) hook = std::make_unique<IfDefinedHook>(std::move(hook));
  }
}

void before_backward(torch::autograd::Node& node, std::function<void()> action) {
  node.add_pre_hook(std::make_unique<ActionHook>(std::move(action)));
}

}  // namespace tutti::dp::internal
