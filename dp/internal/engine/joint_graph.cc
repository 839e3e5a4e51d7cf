#include "tutti/dp/internal/engine/joint_graph.h"

#include <ATen/Functions.h>
#include <ATen/SequenceNumber.h>
#include <c10/core/AutogradState.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/dp/internal/engine/call_node.h"
#include "tutti/dp/internal/engine/run.h"
#include "tutti/dp/internal/gradients/shard_backward.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/transport/link.h"
#include "tutti/internal/transport/streams.h"

namespace tutti::dp::internal {
namespace {

namespace autograd = torch::autograd;
using ShardGradients = std::vector<std::vector<OutsideGradient>>;

// What the node of a call shares with those of its derivatives.
struct Family {
  Ranks& ranks;
  std::string name;
  std::vector<Shard> shards;
  Exits exits;
  std::vector<at::Tensor> parameters;
  std::vector<c10::Stream> streams;
  // For each of the caller's passes, by shard: gradients that wait for an earlier graph to run.
  std::map<int, ShardGradients> waiting{};
};

// A replica differentiates a wrapper that it has called in several passes of its own.
int key_of_pass() { return ReplicaContext::current() ? -1 : autograd::get_current_graph_task_id(); }

// Runs `work` on the streams of the forward pass, whichever thread autograd has chosen.
void on_streams(const std::vector<c10::Stream>& streams, const std::function<void()>& work) {
  std::vector<c10::Device> devices;
  for (const auto& stream : streams) devices.push_back(stream.device());
  const auto current = transport_internal::current_streams(devices);
  for (size_t i = 0; i < streams.size(); ++i)
    transport_internal::order_after(streams[i], current[i]);
  {
    const c10::MultiStreamGuard guard(streams);
    work();
  }
  for (size_t i = 0; i < streams.size(); ++i)
    transport_internal::order_after(current[i], streams[i]);
}

// A port without a name carries nothing but the order of the nodes. Every node's first result is
// one, and it is the first input of the node's derivatives.
bool is_token(const Port& port) { return port.name.empty(); }

class JointBackward final : public CallNode {
 public:
  JointBackward(std::shared_ptr<Family> family, const std::shared_ptr<const SavedCall>& saved,
                Ports inputs, std::vector<Port> outputs, bool is_derivative)
      : CallNode(std::exchange(inputs.outside, {})),
        family_(std::move(family)),
        saved_(saved),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        is_derivative_(is_derivative) {
    add_input_metadata(at::zeros({}));
  }

 private:
  // One run of the node.
  struct Pass {
    std::shared_ptr<const SavedCall> saved;
    Gradients gradients;
    const int key = key_of_pass();
    const bool keep_graph = autograd::get_current_graph_task_keep_graph();
    const bool create_graph = c10::GradMode::is_enabled();
    // The next edges, with those invalid that the caller does not want.
    autograd::edge_list wanted{};
    // Only for Tensor::backward through a call, whose parameters' gradients leave as they come.
    std::vector<Gradients> sums{};
    std::optional<Reduction> reduction{};
    ShardGradients found{};
    // If it makes a graph.
    uint64_t call = new_call_number();
    std::vector<std::optional<ShardGraph>> graphs{};
  };

  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    const bool has_work = std::ranges::any_of(gradients, &at::Tensor::defined);
    Gradients totals = has_work ? differentiate(std::move(gradients)) : Gradients(num_outputs());
    // On one device, a pass would not come to a tensor that the loss does not depend on.
    for (size_t i = 0; i < totals.size(); ++i) {
      if (!totals[i].defined() && next_edge(i).is_valid())
        spare_hooks_undefined(*next_edge(i).function);
    }
    return totals;
  }

  Gradients differentiate(Gradients gradients) {
    Gradients totals;
    Pass pass{.saved = saved_.lock(), .gradients = std::move(gradients)};
    if (!pass.saved) {
      throw std::logic_error(
          "the graph of this forward() cannot run a second time, since an earlier backward pass "
          "has freed it; give that retain_graph");
    }
    std::vector<Engine::Held> held;
    for (const auto& engine : pass.saved->engines)
      held.push_back(held.empty() ? engine->lock(family_->ranks) : engine->wait_for_turn());
    for (size_t i = 0; i < num_outputs(); ++i)
      pass.wanted.push_back(task_should_compute_output(i) ? next_edge(i) : autograd::Edge());
    on_streams(family_->streams, [&] {
      run_shards(pass);
      totals = join(pass);
    });
    if (pass.create_graph) attach_derivative(pass, totals);
    return totals;
  }

  // The caller's own pass would run a part of a shard's graph a second time.
  void check_nothing_was_kept() const {
    for (const autograd::Node* node : *autograd::get_current_graph_task_nodes_in_graph()) {
      const Exit* exit = as_exit(*node);
      if (exit && exit->call == family_->exits.call()) throw std::logic_error(kKeptTensor);
    }
  }

  void check_ranks_agree(Engine& engine, const Gradients& gradients) const {
    if (family_->ranks.is_alone() || !engine.options().same_batch_on_all_ranks) return;
    Gradients common;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      // A derivative has a result for each parameter too, and for what only this rank has captured.
      if (outputs_[i].is_common && (outputs_[i].axis || !is_derivative_))
        common.push_back(gradients[i]);
    }
    engine.gradient_check().run(family_->ranks, common);
  }

  void run_shards(Pass& pass) {
    Engine& engine = *pass.saved->engines[0];
    const auto& shards = family_->shards;
    const bool is_whole = !is_derivative_ && !pass.create_graph &&
                          autograd::get_current_graph_task_exec_info()->empty();
    Run run(engine, family_->ranks);
    run.begin((is_derivative_ ? "backward pass of a derivative of " : "backward pass of ") +
                  family_->name,
              shards, base_internal::attempt([&] { check_nothing_was_kept(); }));
    check_ranks_agree(engine, pass.gradients);
    if (is_whole) {
      pass.sums.resize(engine.replicas().size());
      pass.reduction.emplace(flow_of(engine, family_->ranks, shards, family_->parameters),
                             engine.workers(), pass.sums);
    }
    // Unless a derivative has run before this node, they are left from a pass that failed.
    if (!is_derivative_ && !pass.gradients[0].defined()) family_->waiting.erase(pass.key);
    family_->waiting[pass.key].resize(shards.size());
    pass.found.resize(shards.size());
    pass.graphs.resize(shards.size());
    const auto failure = base_internal::attempt([&] {
      const Links links = family_->exits.relink();
      run.on_shards(shards, Run::meetings(shards, family_->ranks),
                    [&](ReplicaContext& context) { run_shard(context, pass); });
    });
    if (!is_derivative_) family_->waiting.erase(pass.key);
    run.end(failure, {}, pass.reduction ? &*pass.reduction : nullptr);
  }

  void run_shard(ReplicaContext& context, Pass& pass) const {
    const size_t shard = context.shard;
    context.is_after_call = true;
    // For a block that the user's own function recomputes.
    std::optional<BatchNormScope> batch_norm;
    if (!context.rendezvous.is_alone()) {
      const BatchNormScope::Settings settings{
          pass.saved->engines[0]->options().batch_norm, context.rows, {}};
      batch_norm.emplace(context, std::make_shared<const BatchNormScope::Settings>(settings));
    }
    if (pass.create_graph) pass.graphs[shard].emplace(pass.call).is_derivative = true;

    ShardBackward::Request request{.keep_graph = pass.keep_graph,
                                   .create_graph = pass.create_graph};
    add_seeds(request, pass, shard);
    auto& waiting = family_->waiting.at(pass.key)[shard];
    take_waiting(request, waiting, pass.saved->graphs[shard]);
    std::optional<ParameterSums> sums;
    if (pass.reduction) {
      const bool reports = pass.reduction->wants_pass(is_last_of_replica(family_->shards, shard));
      sums.emplace(ParameterSums{family_->parameters, pass.sums[context.replica],
                                 reports ? &*pass.reduction : nullptr});
    } else {
      // A derivative's shards must not leave out different collectives.
      request.is_wanted = [&](const Destination& to) {
        return is_derivative_ || pass.wanted[inputs_.place_of(to)].is_valid();
      };
    }
    auto found = ShardBackward(context, pass.saved->graphs[shard], sums).run(std::move(request));
    if (!is_derivative_)
      std::ranges::for_each(found, [&](const auto& each) { check_destination(each.to); });
    if (is_derivative_ && !pass.wanted[0].is_valid())
      std::erase_if(found, [&](const auto& each) { return waits(each.to); });

    if (auto& next = pass.graphs[shard]) {
      next->results.resize(1 + inputs_.ports.size());
      for (const auto& each : found) {
        (waits(each.to) ? next->results.emplace_back()
                        : next->results[1 + inputs_.place_of(each.to)]) = edge_of(each.gradient);
      }
      next->close(context);
    }
    for (auto& each : found)
      (waits(each.to) ? waiting : pass.found[shard]).push_back(std::move(each));
  }

  void check_destination(const Destination& to) const {
    const size_t place = inputs_.place_of(to);
    if (!next_edge(place).is_valid()) {
      throw std::logic_error(
          "an autograd function differentiates " + inputs_.ports[place].name +
          ", which was none of its inputs. Pass it to the function, or use dp::checkpoint");
    }
    if (!family_->ranks.is_alone() && !inputs_.ports[place].is_common && is_held(to.edge))
      refuse_captured(to.edge);
  }

  // Whether it is for one of the graphs that this derivative was taken of.
  bool waits(const Destination& to) const { return is_derivative_ && to.edge.is_valid(); }

  void add_seeds(ShardBackward::Request& request, const Pass& pass, size_t shard) const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const autograd::Edge& root = pass.saved->graphs[shard].results[i];
      const at::Tensor& whole = pass.gradients[i];
      if (!root.is_valid() || !whole.defined()) continue;
      at::Tensor seed = transport_internal::move_to(outputs_[i].piece_of(whole.detach(), shard),
                                                    tensor_at(root).device());
      // Its alignment and strides would depend on whether it had to travel.
      if (family_->ranks.shards().are_fixed() && is_dense(seed))
        seed = seed.clone(at::MemoryFormat::Contiguous);
      if (pass.create_graph && whole.requires_grad()) {
        seed = seed.detach();
        autograd::set_history(
            seed, base_internal::make_node<Exit>(at::sequence_number::get_and_increment(),
                                                 pass.call, Destination{.argument = i}));
      }
      request.roots.push_back(root);
      request.seeds.push_back(std::move(seed));
    }
  }

  // The call's own graph runs last, and takes all that is left.
  static void take_waiting(ShardBackward::Request& request, std::vector<OutsideGradient>& waiting,
                           const ShardGraph& graph) {
    std::erase_if(waiting, [&](const OutsideGradient& each) {
      if (graph.is_derivative && !graph.nodes.holds(*each.to.edge.function)) return false;
      const auto exit = std::ranges::find(graph.exits, each.to.edge, [](const auto& edge) {
        return as_exit(*edge.function)->to.edge;
      });
      request.roots.push_back(exit == graph.exits.end() ? each.to.edge : *exit);
      request.seeds.push_back(each.gradient);
      return true;
    });
  }

  Gradients join(Pass& pass) const {
    auto edges = pass.wanted;
    Gradients totals(edges.size());
    Gradients reduced = pass.reduction ? pass.reduction->finish() : Gradients();
    for (size_t i = 0; i < edges.size(); ++i) {
      if (!edges[i].is_valid()) continue;
      if (is_token(inputs_.ports[i])) totals[i] = at::zeros({});
      if (is_token(inputs_.ports[i]) || i < reduced.size()) edges[i] = {};
      if (i < reduced.size()) totals[i] = std::move(reduced[i]);
    }
    Gradients joined = inputs_.join(*pass.saved->engines[0], family_->ranks, edges, family_->shards,
                                    std::move(pass.found));
    for (size_t i = 0; i < edges.size(); ++i) {
      if (joined[i].defined()) totals[i] = std::move(joined[i]);
      if (totals[i].defined()) totals[i] = totals[i].to(tensor_at(next_edge(i)).dtype());
    }
    return totals;
  }

  void attach_derivative(Pass& pass, const Gradients& totals) {
    Ports inputs;
    inputs.add({}, {}, result_edge({getptr(), 0}, pass.saved));
    for (size_t i = 0; i < outputs_.size(); ++i)
      inputs.add({.argument = i}, outputs_[i], edge_of(pass.gradients[i]));
    std::vector<Port> outputs(1);
    outputs.insert(outputs.end(), inputs_.ports.begin(), inputs_.ports.end());
    const auto saved = std::make_shared<SavedCall>(SavedCall{pass.saved->engines, {}});
    for (auto& graph : pass.graphs) {
      if (graph) saved->graphs.push_back(std::move(*graph));
    }
    const auto node = base_internal::make_node<JointBackward>(
        family_, saved, std::move(inputs), std::move(outputs), /*is_derivative=*/true);
    for (const auto& total : totals) add_result(total, node, saved);
  }

  std::shared_ptr<Family> family_;
  std::weak_ptr<const SavedCall> saved_;
  // Their edges are the node's next ones. Those of a call begin with its parameters.
  Ports inputs_;
  std::vector<Port> outputs_;
  bool is_derivative_;
};

Port port_of(const Joined& part, size_t place, size_t shards) {
  Port port{c10::str(part.path, " (", place, ")"), /*is_common=*/true};
  if (part.kind != Joined::Kind::kRows) return port;
  port.axis = part.rule.axis;
  port.begin = part.begin;
  for (size_t shard = 0; shard < shards; ++shard)
    port.shapes.push_back(part.sources[shard].sizes().vec());
  return port;
}

}  // namespace

autograd::edge_list result_edges(const Flattened& results) {
  autograd::edge_list edges;
  for (const auto* list : {&results.parts, &results.in_items}) {
    for (const auto& part : *list)
      edges.push_back(edge_of(part.kind == Flattened::Kind::kLoss ? part.loss.sum : part.tensor));
  }
  return edges;
}

void attach_results(JointCall call, Gatherer& results) {
  Engine& engine = *call.engines[0];
  const size_t shards = call.shards.size();
  std::vector<Port> outputs(1);
  std::vector<at::Tensor> tensors;
  std::vector<autograd::edge_list> roots(shards, autograd::edge_list(1));
  for (auto* list : {&results.joined, &results.in_items}) {
    for (Joined& part : *list) {
      if (!part.differentiable) continue;
      outputs.push_back(port_of(part, outputs.size(), shards));
      tensors.push_back(part.tensor = part.tensor.detach());
      const size_t sources =
          std::min(part.sources.size(), part.kind == Joined::Kind::kSame ? 1 : shards);
      for (size_t shard = 0; shard < shards; ++shard) {
        const bool gives = shard < sources && part.sources[shard].defined();
        roots[shard].push_back(gives ? call.graphs[shard].results[part.place] : autograd::Edge());
      }
    }
  }
  if (tensors.empty()) return;
  for (size_t shard = 0; shard < shards; ++shard)
    call.graphs[shard].results = std::move(roots[shard]);

  const auto parameters = trainable_parameters(engine.replicas());
  // The ranks must reach these nodes in one order, and fixed shards must add their gradients in
  // one. Autograd's device threads race. The caller starts the backward pass at a time that we
  // cannot know, so this stays set.
  if (!call.ranks.is_alone() || call.ranks.shards().are_fixed())
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  auto family = std::make_shared<Family>(
      Family{call.ranks, std::move(call.name), std::move(call.shards), std::move(call.exits),
             parameters, transport_internal::current_streams(engine.workers().devices())});
  const auto saved =
      std::make_shared<const SavedCall>(SavedCall{std::move(call.engines), std::move(call.graphs)});
  const auto node =
      base_internal::make_node<JointBackward>(std::move(family), saved, std::move(call.inputs),
                                              std::move(outputs), /*is_derivative=*/false);
  for (const auto& tensor : tensors) add_result(tensor, node, saved);
}

}  // namespace tutti::dp::internal
