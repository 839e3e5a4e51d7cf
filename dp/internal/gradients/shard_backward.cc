#include "tutti/dp/internal/gradients/shard_backward.h"

#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

namespace autograd = torch::autograd;

namespace {

thread_local ShardBackward* running_backward = nullptr;

// For a pass that wants gradients of the mean's size, although its results must be the sum's.
// Replicas that pass gradients to each other need the same divisor, and so cannot estimate it.
at::Tensor provisional_divisor(ReplicaContext& context, const Count& count, CountKnown known,
                               double batch_ratio) {
  if (known == CountKnown::kTooLate) {
    if (context.collectives == 0) return as_tensor(count).clamp_min(1).mul(batch_ratio);
    post_count(as_tensor(count));
  }
  const auto total = context.rendezvous.collect(context.member).tensor;
  return at::where(total.gt(0), total, 1);
}

[[noreturn]] void refuse_observer() {
  throw Refusal("a hook on an activation",
                "a hook or retain_grad() on an activation needs the count of the whole loss, which "
                "is not known yet under accumulate() or Options::micro_batch_rows. Remove it, or "
                "call backward() without micro-batches and divide the loss by the number of calls");
}

// What a captured tensor was computed from must be able to take its gradient.
void check_captured_graph(const autograd::Edge& edge, const ReplicaContext& context) {
  if (leaf_of(*edge.function).defined()) return;
  walk_graph({edge}, [&](const autograd::Node& node) {
    // After forward(), it may be that of another wrapper's replica, which has made the call.
    if (as_exit(node) && !context.is_after_call) throw std::logic_error(kKeptTensor);
    const at::Tensor leaf = leaf_of(node);
    const Exit* link = leaf.defined() && leaf.grad_fn() ? as_exit(*leaf.grad_fn()) : nullptr;
    if (!link || link->leaf.is_same(leaf)) return true;
    throw std::logic_error(
        "the function uses a tensor that was computed from a parameter of its replica before this "
        "call. Compute it inside the function");
  });
}

}  // namespace

std::vector<at::Tensor> Exit::apply(std::vector<at::Tensor>&& gradients) {
  if (!ShardBackward::current()) {
    throw std::logic_error(
        ReplicaContext::current()
            ? "the function of forward() or apply() cannot call backward(), which would give the "
              "parameters one shard's gradient. Use torch::autograd::grad there"
            : kKeptTensor);
  }
  ShardBackward::current()->receive(*this, std::move(gradients[0]));
  return {};
}

// What a backward pass from some roots would pass through.
struct ShardBackward::Reach {
  // The exits, and the arguments' leaves.
  autograd::edge_list ends;
  ska::flat_hash_set<const autograd::Node*> collectives;
  // These are only set by a close look.
  bool is_observed = false;
  bool has_users_function = false;
  bool has_half = false;
  // Some replica's graph depends on the gradient's size. In float16 the sum's would overflow.
  bool wants_mean = false;
};

ShardBackward::ShardBackward(ReplicaContext& context, const ShardGraph& graph,
                             std::optional<ParameterSums> sums)
    : context_(context), graph_(graph), sums_(sums), outer_(std::exchange(running_backward, this)) {
  if (sums_) sums_->gradients.resize(sums_->parameters.size());
}

ShardBackward::~ShardBackward() { running_backward = outer_; }

ShardBackward* ShardBackward::current() { return running_backward; }

ShardBackward::Reach ShardBackward::explore(const autograd::edge_list& roots,
                                            bool looks_closely) const {
  Reach reach;
  ska::flat_hash_set<const autograd::Node*> wanted;
  for (const auto& edge : graph_.collectives) wanted.insert(edge.function.get());
  walk_graph(roots, [&](autograd::Node& node) {
    if (looks_closely) {
      reach.is_observed |= is_hooked(node) || !node.retains_grad_hooks().empty();
      reach.has_half |= node.num_inputs() > 0 && node.input_metadata(0).dtype() == at::kHalf;
      reach.has_users_function |= is_users_function(node);
    }
    if (wanted.count(&node) > 0) reach.collectives.insert(&node);
    const Exit* exit = as_exit(node);
    if (exit || graph_.cut_at(node)) reach.ends.emplace_back(node.getptr(), 0);
    if (exit && exit->replica.value_or(context_.replica) != context_.replica) {
      throw std::logic_error(
          "the function depends on another replica's parameters. Use only the model that it is "
          "given");
    }
    if (exit && !exit->replica && !graph_.is_derivative)
      check_captured_graph(exit->to.edge, context_);
    return true;
  });
  if (looks_closely) reach.is_observed |= std::ranges::any_of(graph_.cuts, has_hooks, &Cut::leaf);
  return reach;
}

// Adds to the roots the collectives that only other replicas' gradients pass through. Those that
// none does, such as a detached generator's, are left out, so their parameters get no gradient.
ShardBackward::Reach ShardBackward::agree_on_roots(Request& request, CountKnown count) {
  const auto& results = graph_.collectives;
  Ranks& ranks = *context_.rendezvous.options().ranks;
  if (!results.empty()) ranks.expect_exchanges_in_backward();
  const bool is_late = count != CountKnown::kBeforeBackward;
  // A nested backward may pass through collectives that have no result here.
  const bool must_agree = !results.empty() || (context_.collectives > 0 && is_late);
  while (true) {
    Reach reach = explore(request.roots, is_late || ranks.shards().are_fixed());
    if (reach.is_observed && count == CountKnown::kTooLate) refuse_observer();
    reach.wants_mean = reach.is_observed || reach.has_half ||
                       (reach.has_users_function && count == CountKnown::kOnRequest);
    if (!must_agree) return reach;
    // For each result the members that use it, then those that want the mean, and then all.
    std::vector<int64_t> own;
    for (const auto& edge : results)
      own.push_back(reach.collectives.count(edge.function.get()) > 0 ? 1 : 0);
    own.insert(own.end(), {reach.wants_mean ? 1 : 0, 1});
    const auto tally = all_reduce_as("the start of the backward pass", at::tensor(own));
    const auto* votes = tally.data_ptr<int64_t>();
    reach.wants_mean = votes[results.size()] > 0;
    bool agreed = true;
    for (size_t i = 0; i < results.size(); ++i) {
      if (votes[i] == 0 || votes[i] == votes[results.size() + 1]) continue;
      agreed = false;
      if (own[i] == 0)
        request.seeds.push_back(tensor_at(request.roots.emplace_back(results[i])).zeros_like());
    }
    if (agreed) return reach;
  }
}

void ShardBackward::receive(const Exit& exit, at::Tensor gradient) {
  if (exit.call != graph_.call) throw std::logic_error(kKeptTensor);
  add(exit.to, std::move(gradient));
}

void ShardBackward::add(const Destination& to, at::Tensor gradient) {
  if (gradient.defined() && gradient.scalar_type() == at::kHalf)
    gradient = gradient.to(type_of_sum(at::kHalf));
  if (gradient.defined() && divisor_.defined()) {
    const auto divisor =
        divisor_.is_cpu() ? divisor_ : transport_internal::move_to(divisor_, gradient.device());
    gradient = gradient.mul(divisor.to(gradient.scalar_type()));
  }
  if (to.parameter && sums_) {
    const size_t index = *to.parameter;
    accumulate_into(sums_->gradients[index], std::move(gradient), sums_->parameters[index]);
    if (reports_arrivals_) sums_->reduction->arrived(context_.replica, index);
  } else if (gradient.defined()) {
    const auto [place, is_new] = places_.try_emplace(to.key(), outside_.size());
    at::Tensor& sum =
        (is_new ? outside_.emplace_back(OutsideGradient{to, {}}) : outside_[place->second])
            .gradient;
    sum =
        is_new ? gradient : add_gradients(sum, transport_internal::move_to(gradient, sum.device()));
  }
}

Destination ShardBackward::destination_of(const autograd::Node& end) const {
  const Cut* cut = graph_.cut_at(end);
  return cut ? Destination{cut->item, cut->argument} : as_exit(end)->to;
}

std::vector<OutsideGradient> ShardBackward::differentiate(const Request& request,
                                                          const Reach& reach) {
  const base_internal::NoAutocast no_autocast;
  Reduction* reduction = sums_ ? sums_->reduction : nullptr;
  if (reduction) {
    // The user's code may start a nested backward. Whether its gradients came too late for their
    // bucket would depend on the placement, and so would the bits.
    reports_arrivals_ = !context_.rendezvous.options().ranks->shards().are_fixed() ||
                        !(reach.is_observed || reach.has_users_function);
    std::vector<size_t> reached(reports_arrivals_ ? 0 : sums_->parameters.size());
    std::iota(reached.begin(), reached.end(), 0);
    for (const auto& end : reach.ends) {
      if (const auto parameter = destination_of(*end.function).parameter)
        reached.push_back(*parameter);
    }
    reduction->expect(context_, reached);
  }
  if (request.is_wanted) {
    auto wanted = reach.ends;
    std::erase_if(
        wanted, [&](const auto& end) { return !request.is_wanted(destination_of(*end.function)); });
    auto found = gradients_at(wanted, request.roots, request.seeds, request.keep_graph,
                              request.create_graph);
    for (size_t i = 0; i < wanted.size(); ++i)
      add(destination_of(*wanted[i].function), std::move(found[i]));
  } else {
    backward_from(request.roots, request.seeds, request.keep_graph);
    for (const Cut& cut : graph_.cuts) add({cut.item, cut.argument}, cut.leaf.grad());
  }
  reports_arrivals_ = false;
  if (reduction) reduction->end_pass(context_.replica);
  return std::move(outside_);
}

std::vector<OutsideGradient> ShardBackward::of_loss(const Loss& loss, CountKnown count,
                                                    double batch_ratio) {
  const base_internal::NoAutocast no_autocast;
  Request request;
  if (loss.sum.requires_grad()) request = {graph_.results, {at::ones_like(loss.sum)}};
  const Reach reach = agree_on_roots(request, count);

  if (count != CountKnown::kTooLate) post_count(as_tensor(loss.count));
  Count total = 1;
  if (count == CountKnown::kBeforeBackward) {
    total = context_.rendezvous.collect(context_.member).tensor;
  } else if (reach.wants_mean) {
    divisor_ = provisional_divisor(context_, loss.count, count, batch_ratio);
    total = divisor_;
  }
  if (loss.sum.requires_grad()) request.seeds[0] = checked({request.seeds[0], total}).mean();
  auto outside = differentiate(request, reach);
  // A function that keeps its argument must not find the gradient of the sum there.
  for (const Cut& cut : graph_.cuts) {
    if (count != CountKnown::kBeforeBackward) cut.leaf.mutable_grad().reset();
  }
  return outside;
}

std::vector<OutsideGradient> ShardBackward::run(Request request) {
  const auto forget = c10::make_scope_exit([&] {
    for (const Cut& cut : graph_.cuts) cut.leaf.mutable_grad().reset();
  });
  const Reach reach = agree_on_roots(request, CountKnown::kBeforeBackward);
  return differentiate(request, reach);
}

bool is_held(const autograd::Edge& edge) {
  const at::Tensor leaf = leaf_of(*edge.function);
  // Its node holds it, and so do we.
  return !leaf.defined() || leaf.use_count() > 2;
}

void find_captured(std::vector<OutsideGradient>& outside, const ShardGraph& graph,
                   const Scatterer& inputs, const Flattened& results) {
  for (auto& each : outside) {
    const autograd::Edge& edge = each.to.edge;
    if (!edge.is_valid() || std::ranges::count(graph.cuts, edge, &Cut::item) > 0) continue;
    const bool held = is_held(edge);
    const at::Tensor leaf = leaf_of(*edge.function);
    const auto is_it = [&](const Flattened::Part& part) {
      return !part.rule.shared && part.tensor.is_same(leaf) && leaf.dim() > 0;
    };
    each.is_captured =
        held &&
        !(leaf.defined() && (inputs.is_piece(leaf) || std::ranges::any_of(results.parts, is_it)));
    if (!held && !has_hooks(leaf)) each.gradient.reset();
  }
  std::erase_if(outside, [](const OutsideGradient& each) { return !each.gradient.defined(); });
}

}  // namespace tutti::dp::internal
