#include "tutti/dp/internal/checkpoint/proxies.h"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <typeindex>
#include <utility>

#include "tutti/dp/internal/tensors/graph.h"

namespace tutti::dp::internal {
namespace {

namespace autograd = torch::autograd;
using base_internal::NodePtr;

// What the proxies of one block share.
class Twins {
 public:
  Twins(const BlockGraph& graph, std::function<BlockGraph()> recompute)
      : recompute_(std::move(recompute)), sample_(graph.sample) {
    for (const auto& node : graph.nodes) {
      const auto& original = *node;
      places_.push_back({.type = typeid(original)});
    }
  }

  // Null once the proxy is gone.
  void set_proxy(size_t index, const autograd::Node* proxy) {
    const std::lock_guard lock(mutex_);
    places_[index].proxy = proxy;
  }

  // Each backward pass gets twins of its own. A twin's tensors are freed once it has run.
  NodePtr take(size_t index) {
    const std::lock_guard lock(mutex_);
    const int pass = autograd::get_current_graph_task_id();
    auto nodes = by_pass_[pass].lock();
    if (!nodes) {
      std::erase_if(by_pass_, [](const auto& entry) { return entry.second.expired(); });
      BlockGraph graph = recompute_();
      nodes = std::make_shared<std::vector<NodePtr>>(std::move(graph.nodes));
      connect(*nodes);
      compare_runs(sample_, std::move(graph.sample));
      // The pass owns them. They lead to proxies, so ownership here would be a cycle.
      autograd::Engine::get_default_engine().queue_callback([nodes] { nodes->clear(); });
      by_pass_[pass] = nodes;
    }
    return std::move((*nodes)[index]);
  }

 private:
  struct Place {
    std::type_index type;
    const autograd::Node* proxy = nullptr;
  };

  bool matches(const Place& place, const autograd::Node& twin) const {
    if (place.type != typeid(twin)) return false;
    if (!place.proxy) return true;
    return std::ranges::equal(place.proxy->next_edges(), twin.next_edges(), {},
                              &autograd::Edge::is_valid, &autograd::Edge::is_valid);
  }

  // A twin asks by its edges which gradients are wanted, and second derivatives follow them.
  void connect(const std::vector<NodePtr>& twins) const {
    if (!std::ranges::equal(places_, twins, [&](const Place& place, const NodePtr& twin) {
          return matches(place, *twin);
        })) {
      throw std::logic_error(
          "the function of dp::checkpoint computed something else when the backward pass ran it "
          "again. Until then, leave alone what it depends on, such as the model's training mode "
          "and which of its parameters are frozen");
    }
    for (size_t i = 0; i < twins.size(); ++i) {
      if (!places_[i].proxy) continue;
      twins[i]->next_edges() = places_[i].proxy->next_edges();
      update_wrapped_node(*twins[i]);
    }
  }

  std::function<BlockGraph()> recompute_;
  std::shared_ptr<const OutputSample> sample_;
  // Twins that are freed may take proxies with them.
  std::recursive_mutex mutex_;
  std::vector<Place> places_;
  std::map<int, std::weak_ptr<std::vector<NodePtr>>> by_pass_;
};

class Proxy final : public ProxyNode {
 public:
  // With the original's number, it runs when the original would have.
  Proxy(autograd::Node& original, autograd::edge_list edges, std::shared_ptr<Twins> twins,
        size_t index)
      : ProxyNode(original.sequence_nr(), std::move(edges)),
        twins_(std::move(twins)),
        index_(index) {
    hides_users_function = is_users_function(original);
    for (uint32_t i = 0; i < original.num_inputs(); ++i)
      add_input(*this, original.input_metadata(i));
    tensor_pre_hooks().swap(original.tensor_pre_hooks());
    pre_hooks().swap(original.pre_hooks());
    post_hooks().swap(original.post_hooks());
    retains_grad_hooks().swap(original.retains_grad_hooks());
    twins_->set_proxy(index, this);
  }
  Proxy(const Proxy&) = delete;
  ~Proxy() override { let_go(); }

  void release_variables() override { let_go(); }

 private:
  // The block's arguments are freed with the last proxy's share.
  void let_go() {
    if (twins_) std::exchange(twins_, nullptr)->set_proxy(index_, nullptr);
  }

  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    if (!twins_) {
      throw std::logic_error(
          "an earlier backward pass has freed this dp::checkpoint; give it retain_graph");
    }
    const NodePtr twin = twins_->take(index_);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined() || twin->input_metadata(i).is_same_shape(gradients[i])) continue;
      throw std::logic_error(
          "the function of dp::checkpoint gave other shapes when the backward pass ran it again");
    }
    return (*twin)(std::move(gradients));
  }

  std::shared_ptr<Twins> twins_;
  size_t index_;
};

}  // namespace

BlockGraph::BlockGraph(NodeRange start, const std::vector<at::Tensor>& outputs,
                       const std::vector<at::Tensor>& sent, const autograd::edge_list& received) {
  auto roots = edges_of(outputs);
  for (const auto& copy : edges_of(sent)) roots.push_back(copy.function->next_edge(0));
  // Only now, since asking a view for its edge may make a node.
  start.extend_to_now();
  ska::flat_hash_set<const autograd::Node*> seen;
  for (const auto& edge : received) seen.insert(edge.function.get());
  const auto follow = [&](const autograd::edge_list& edges) {
    for (const auto& edge : edges) {
      if (edge.is_valid() && start.holds(*edge.function) && seen.insert(edge.function.get()).second)
        nodes.push_back(edge.function);
    }
  };
  follow(roots);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (size_t i = 0; i < nodes.size(); ++i) follow(nodes[i]->next_edges());
  sample = std::make_shared<const OutputSample>(outputs, nodes);
}

std::vector<at::Tensor> swap_for_proxies(const BlockGraph& graph,
                                         const std::vector<at::Tensor>& outputs,
                                         const std::vector<at::Tensor>& sent,
                                         std::function<BlockGraph()> recompute) {
  const auto twins = std::make_shared<Twins>(graph, std::move(recompute));
  ska::flat_hash_map<const autograd::Node*, NodePtr> proxies;
  const auto redirect = [&](autograd::Edge& edge) {
    const auto proxy = proxies.find(edge.function.get());
    if (proxy != proxies.end()) edge.function = proxy->second;
    return proxy != proxies.end();
  };
  std::vector<size_t> order(graph.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return graph.nodes[i]->topological_nr(); });
  for (const size_t index : order) {
    auto& original = *graph.nodes[index];
    auto edges = original.next_edges();
    std::ranges::for_each(edges, redirect);
    proxies[&original] = base_internal::make_node<Proxy>(original, std::move(edges), twins, index);
  }

  for (const auto& copy : edges_of(sent)) redirect(copy.function->next_edges()[0]);
  auto aliases = outputs;
  for (auto& alias : aliases) {
    if (!alias.defined() || !alias.requires_grad()) continue;
    auto edge = autograd::impl::gradient_edge(alias);
    if (!redirect(edge)) continue;
    alias = alias.detach();
    autograd::impl::set_gradient_edge(alias, std::move(edge));
  }
  return aliases;
}

}  // namespace tutti::dp::internal
