#include "tutti/dp/internal/gradients/shard_graph.h"

#include <torch/csrc/autograd/generated/Functions.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <typeinfo>

#include "tutti/dp/internal/replicas/replica_set.h"

namespace tutti::dp::internal {
namespace {

namespace autograd = torch::autograd;

// The highest number makes the engine run a node as soon as it can.
constexpr uint64_t kRunsFirst = UINT64_MAX;

bool is_surely_inside(const ShardGraph& graph, const autograd::Node& node) {
  if (graph.is_derivative) return graph.nodes.holds(node);
  if (const Exit* exit = as_exit(node)) return exit->call == graph.call;
  // Autograd makes such a node anew for a view whose base has changed, also for the caller's views.
  if (typeid(node) == typeid(autograd::generated::AsStridedBackward0)) return false;
  return graph.nodes.holds(node) || graph.cut_at(node);
}

// The function may also have had other threads work for it.
bool is_inside(const ShardGraph& graph, const autograd::Node& node) {
  bool found = is_surely_inside(graph, node);
  if (found || graph.is_derivative || node.num_outputs() == 0) return found;
  walk_graph(node.next_edges(), [&](const autograd::Node& below) {
    found = found || is_surely_inside(graph, below);
    return !found;
  });
  return found;
}

}  // namespace

uint64_t new_call_number() {
  static std::atomic<uint64_t> calls = 0;
  return ++calls;
}

void Exits::link(const ReplicaSet& replicas, const std::vector<size_t>& active, bool is_guest) {
  const auto& masters = replicas.parameters(0);
  for (size_t i = 0; i < masters.size(); ++i) {
    if (!masters[i].requires_grad()) continue;
    const auto to = is_guest ? Destination{edge_of(masters[i])} : Destination{.parameter = i};
    for (const size_t replica : active) {
      const auto exit = base_internal::make_node<Exit>(kRunsFirst, call_, to, replica);
      exit->leaf = masters[i];
      links_.add(all_.emplace_back(replicas.parameters(replica)[i], exit).first, exit);
    }
  }
}

Links Exits::relink() const {
  Links links;
  for (const auto& [parameter, exit] : all_) links.add(parameter, autograd::Edge(exit, 0));
  return links;
}

const Cut* ShardGraph::cut_at(const autograd::Node& node) const {
  const at::Tensor leaf = leaf_of(node);
  if (!leaf.defined()) return nullptr;
  const auto cut =
      std::ranges::find_if(cuts, [&](const Cut& each) { return each.leaf.is_same(leaf); });
  return cut == cuts.end() ? nullptr : &*cut;
}

void ShardGraph::close(ReplicaContext& context) {
  nodes.extend_to_now();
  collectives = std::exchange(context.collective_results, {});
  std::map<Destination::Key, autograd::Edge> known;
  const auto follow = [&](autograd::Edge& edge) {
    if (!edge.is_valid()) return;
    const Exit* exit = as_exit(*edge.function);
    const bool stays = (exit && exit->call == call) || is_inside(*this, *edge.function);
    if (stays && !(exit && exit->to.edge.is_valid())) return;
    const auto [place, is_new] = known.try_emplace(Destination{edge}.key(), edge);
    if (is_new && !stays) {
      const auto made = base_internal::make_node<Exit>(kRunsFirst, call, Destination{edge});
      add_input(*made, tensor_at(edge));
      place->second = {made, 0};
      known.try_emplace(Destination{place->second}.key(), place->second);
    }
    if (is_new) exits.push_back(place->second);
    edge = place->second;
  };
  const auto cut_below = [&](autograd::Node& node) {
    std::ranges::for_each(node.next_edges(), follow);
    update_wrapped_node(node);
    if (const Cut* cut = cut_at(node)) cuts[cut - cuts.data()].is_reached = true;
    return true;
  };
  std::ranges::for_each(results, follow);
  auto roots = results;
  roots.insert(roots.end(), collectives.begin(), collectives.end());
  walk_graph(roots, cut_below);
}

}  // namespace tutti::dp::internal
