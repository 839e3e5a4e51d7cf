#include "tutti/dp/internal/engine/joint_graph.h"

#include <ATen/Functions.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/graph_task.h>

#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

namespace autograd = torch::autograd;

// Gradients are caught before they get here, so it runs only by mistake.
class Entry final : public StandInNode {
 public:
  explicit Entry(const at::Tensor& tensor) : StandInNode(/*sequence_nr=*/0) {
    if (tensor.is_leaf()) leaf = tensor;
  }

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& /*gradients*/) override {
    throw std::logic_error(
        "a tensor that was kept from inside forward() covers only this rank's rows, and cannot be "
        "differentiated. Return it as a result instead");
  }
};

at::Tensor move_for(const autograd::Edge& edge, const at::Tensor& gradient) {
  return transport_internal::move_to(gradient,
                                     edge.function->input_metadata(edge.input_nr).device());
}

// A loss with a derivative in it passes through the inner graph once for each of the two.
void check_no_hook_sees_a_part(const autograd::edge_list& roots) {
  walk_graph(roots, [](autograd::Node& node) {
    if (!is_hooked(node)) return true;
    throw std::logic_error(
        "under Options::same_batch_on_all_ranks, a hook inside forward() or apply() would get the "
        "gradient of a loss with second derivatives in two parts. Hook the call's result, or "
        "compute the loss under DataParallel::backward");
  });
}

}  // namespace

class JointGraph::SumBackward final : public autograd::Node {
 public:
  SumBackward(std::shared_ptr<JointGraph> graph, std::string what, const std::vector<Term>& terms,
              Boundary boundary, bool idle)
      : Node(autograd::edge_list(boundary.outside)),
        graph_(std::move(graph)),
        what_(std::move(what)),
        boundary_(std::move(boundary)),
        last_gather_(std::exchange(graph_->gathers_->last(), {})),
        idle_(idle) {
    for (const auto& [name, tensor] : terms) {
      const bool differentiable = tensor.defined() && tensor.requires_grad();
      terms_.push_back(differentiable ? autograd::impl::gradient_edge(tensor) : autograd::Edge());
    }
  }

  void release_variables() override {
    graph_.reset();
    terms_.clear();
    last_gather_.reset();
  }

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    if (!graph_) {
      throw std::logic_error(
          "an earlier backward pass has freed the graph of this forward(); give it retain_graph");
    }
    const auto held = graph_->engine_->lock_with_ranks();
    const base_internal::NoAutocast no_autocast;
    Peers& peers = *graph_->engine_->peers();
    const std::string what = "backward pass of " + what_;
    peers.begin(what, idle_ ? 0 : 1, nullptr);

    Boundary boundary = boundary_;
    std::vector<Term> parts;
    peers.end(base_internal::attempt([&] { parts = run_inner_graph(gradients, boundary); }));
    auto sums = graph_->attach(what, parts, std::move(boundary), idle_);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = move_for(next_edge(i), sums[i]);
    return sums;
  }

  // This rank's part of each gradient. Gradients that need one in turn are added to `boundary`.
  std::vector<Term> run_inner_graph(const std::vector<at::Tensor>& gradients, Boundary& boundary) {
    const bool create_graph = c10::GradMode::is_enabled();
    graph_->is_shared_ = graph_->is_shared_ || create_graph;
    autograd::edge_list roots;
    std::vector<at::Tensor> seeds;
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) continue;
      const auto seed = create_graph && gradients[i].requires_grad() ? boundary.enter(gradients[i])
                                                                     : gradients[i];
      if (terms_[i].is_valid()) seeds.push_back(move_for(roots.emplace_back(terms_[i]), seed));
    }
    if (last_gather_.defined()) {
      roots.push_back(autograd::impl::gradient_edge(last_gather_));
      seeds.push_back(at::zeros_like(last_gather_));
    }
    std::vector<Term> parts;
    autograd::edge_list wanted;
    std::vector<size_t> places;
    for (size_t i = 0; i < num_outputs(); ++i) {
      parts.push_back({c10::str("gradient ", i), {}});
      if (!task_should_compute_output(i)) continue;
      wanted.push_back(boundary_.entries[i]);
      places.push_back(i);
    }
    if (roots.empty() || wanted.empty()) return parts;
    const int pass = autograd::get_current_graph_task_id();
    if (std::exchange(graph_->last_pass_, pass) == pass) check_no_hook_sees_a_part(roots);

    // Autograd reads saved parameters only if they are linked as they were.
    const Scope scope(*graph_);
    graph_->gathers_->last() = last_gather_;
    const CallerRunsBackward here;
    const bool keep = graph_->is_shared_ || autograd::get_current_graph_task_keep_graph();
    const auto results = autograd::Engine::get_default_engine().execute(
        roots, seeds, keep, create_graph, /*accumulate_grad=*/false, wanted);
    for (size_t i = 0; i < places.size(); ++i) parts[places[i]].tensor = results[i];
    return parts;
  }

  std::shared_ptr<JointGraph> graph_;
  std::string what_;
  Boundary boundary_;
  autograd::edge_list terms_;
  at::Tensor last_gather_;
  bool idle_;
};

at::Tensor JointGraph::Boundary::enter(const at::Tensor& tensor) {
  auto stand_in = tensor.detach();
  autograd::set_history(stand_in, base_internal::make_node<Entry>(tensor));
  outside.push_back(autograd::impl::gradient_edge(tensor));
  entries.push_back(autograd::impl::gradient_edge(stand_in));
  return stand_in;
}

JointGraph::JointGraph(Engine& engine, std::vector<Argument>& arguments)
    : engine_(engine.shared_from_this()), gathers_(std::make_shared<RankGathers>(*engine.peers())) {
  for (const auto& parameter : engine.replicas().parameters(0)) {
    if (parameter.requires_grad()) boundary_.enter(parameters_.emplace_back(parameter));
  }
  for (auto& argument : arguments) {
    if (argument.tensor.requires_grad()) argument.tensor = boundary_.enter(argument.tensor);
  }
}

JointGraph::Scope::Scope(JointGraph& graph) : engine_(*graph.engine_) {
  engine_.replicas().unlink();
  for (size_t i = 0; i < graph.parameters_.size(); ++i)
    masters_.add(graph.parameters_[i], graph.boundary_.entries[i]);
  engine_.replicas().link();
}

JointGraph::Scope::~Scope() {
  engine_.replicas().unlink();
  masters_.clear();
  engine_.relink();
}

void JointGraph::check_closed(const std::vector<at::Tensor>& results) {
  walk_graph(edges_of(results), [](const autograd::Node& node) {
    const auto leaf = leaf_of(node);
    if (!leaf.defined()) return true;
    throw Refusal("a captured tensor",
                  c10::str("the function uses a tensor of shape ", leaf.sizes(),
                           " that needs a gradient but is neither a parameter nor an argument, so "
                           "that gradient cannot be summed over the ranks. Pass it as an argument, "
                           "with dp::shared if it has no batch axis. Call another network's "
                           "DataParallel outside the function"));
  });
}

std::vector<at::Tensor> JointGraph::add(const std::string& what, const std::vector<Term>& terms,
                                        bool idle) {
  // The ranks must reach these nodes in one order. Autograd's device threads race, and number the
  // nodes of a second derivative differently on each rank. The caller starts the backward pass at a
  // time that we cannot know, so this stays set.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  return attach(c10::str("call ", engine_->calls(), ", ", what), terms, boundary_, idle);
}

std::vector<at::Tensor> JointGraph::attach(const std::string& what, const std::vector<Term>& terms,
                                           Boundary boundary, bool idle) {
  const auto totals = sum_over_ranks(*engine_->peers(), what, terms);
  const auto node = base_internal::make_node<SumBackward>(shared_from_this(), what, terms,
                                                          std::move(boundary), idle);
  std::vector<at::Tensor> sums;
  for (const auto& [sum, differentiable] : totals) {
    if (differentiable && c10::GradMode::is_enabled()) {
      autograd::set_history(sum, node);
    } else {
      node->add_input_metadata(autograd::Node::undefined_input());
    }
    sums.push_back(sum);
  }
  return sums;
}

}  // namespace tutti::dp::internal
