#include "tutti/dp/internal/gradients/replica_backward.h"

#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

namespace autograd = torch::autograd;

namespace {

// For a pass that wants gradients of the mean's size, although its results must be the sum's.
// Replicas that pass gradients to each other need the same divisor, and so cannot estimate it.
at::Tensor provisional_divisor(ReplicaContext& context, const Count& count,
                               const ShardPlace& place) {
  if (place.count == CountKnown::kTooLate) {
    if (context.collectives == 0) return as_tensor(count).clamp_min(1).mul(place.batch_ratio);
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

const Cut* cut_of(const std::vector<Cut>& cuts, const at::Tensor& leaf) {
  const auto cut =
      std::ranges::find_if(cuts, [&](const Cut& each) { return each.leaf.is_same(leaf); });
  return cut == cuts.end() ? nullptr : &*cut;
}

// Frees what the replica's own part of a graph has saved.
void release_own_nodes(const ReplicaContext& context, const std::vector<at::Tensor>& roots) {
  NodeRange own = context.start;
  own.extend_to_now();
  walk_graph(edges_of(roots), [&](autograd::Node& node) {
    if (own.holds(node)) node.release_variables();
    return own.holds(node);
  });
}

// A leaf that the function made for itself, as a gradient penalty does, is by now held only by its
// node, by our list, and by CapturedHooks if that has paused it.
bool is_held_elsewhere(const at::Tensor& leaf, bool is_paused) {
  return leaf.use_count() > (is_paused ? 3U : 2U);
}

}  // namespace

void clear_own_leaves(std::vector<OutsideGradient>& outside, const Scatterer& inputs,
                      const Flattened& results) {
  for (auto& each : outside) {
    const auto is_it = [&](const Flattened::Part& part) {
      return !part.rule.shared && part.tensor.is_same(each.target) && part.tensor.dim() > 0;
    };
    if (inputs.is_piece(each.target) || std::ranges::any_of(results.parts, is_it))
      each.is_captured = false;
  }
}

bool CapturedHooks::pause(const at::Tensor& leaf) {
  const std::lock_guard lock(mutex_);
  if (!has_hooks(leaf)) return false;
  paused_.emplace_back(std::vector{leaf});
  return true;
}

class ReplicaBackward::Sink final : public autograd::Node {
 public:
  // The highest sequence number makes the engine run it as soon as it can.
  Sink(std::shared_ptr<ReplicaBackward*> owner, size_t index)
      : Node(UINT64_MAX), owner(std::move(owner)), index(index) {}

  const std::shared_ptr<ReplicaBackward*> owner;
  const size_t index;

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    if (*owner == nullptr) {
      throw std::logic_error(
          "a tensor from an earlier DataParallel::backward is still attached to its graph; "
          "detach() it");
    }
    (*owner)->receive(index, std::move(gradients[0]));
    return {};
  }
};

// What a backward pass from some roots would pass through.
struct ReplicaBackward::Reach {
  std::vector<size_t> parameters;
  // The other leaves.
  std::vector<at::Tensor> others;
  ska::flat_hash_set<const autograd::Node*> collectives;
  // These two do not matter under kBeforeBackward.
  bool is_observed = false;
  // Something in it depends on the gradient's size. In float16 the sum's would overflow.
  bool wants_mean = false;
};

ReplicaBackward::ReplicaBackward(const ReplicaSet& replicas, size_t replica, Gradients& gradients,
                                 Reducer* reducer, CapturedHooks& captured_hooks)
    : parameters_(replicas.parameters(replica)),
      replica_(replica),
      gradients_(gradients),
      reducer_(reducer),
      captured_hooks_(captured_hooks),
      self_(std::make_shared<ReplicaBackward*>(this)) {
  gradients_.resize(parameters_.size());
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].requires_grad())
      links_.add(parameters_[i], base_internal::make_node<Sink>(self_, i));
  }
}

ReplicaBackward::~ReplicaBackward() { *self_ = nullptr; }

ReplicaBackward::Reach ReplicaBackward::explore(const std::vector<at::Tensor>& roots,
                                                const autograd::edge_list& collectives,
                                                CountKnown count) const {
  Reach reach;
  ska::flat_hash_set<const autograd::Node*> wanted;
  for (const auto& edge : collectives) wanted.insert(edge.function.get());
  walk_graph(edges_of(roots), [&](autograd::Node& node) {
    if (count != CountKnown::kBeforeBackward) {
      reach.is_observed |=
          node.num_outputs() > 0 && (is_hooked(node) || !node.retains_grad_hooks().empty());
      reach.wants_mean |= (node.num_inputs() > 0 && node.input_metadata(0).dtype() == at::kHalf) ||
                          (count == CountKnown::kOnRequest && is_users_function(node));
    }
    if (wanted.count(&node) > 0) reach.collectives.insert(&node);
    if (node.num_outputs() > 0) return true;
    if (const auto* sink = dynamic_cast<const Sink*>(&node)) {
      if (sink->owner != self_) {
        throw std::logic_error(
            "the loss depends on another replica's parameters, or on an earlier call's graph. Use "
            "only the model that the function is given, and detach() what is kept between calls");
      }
      reach.parameters.push_back(sink->index);
    } else if (auto leaf = leaf_of(node); leaf.defined()) {
      if (!leaf.is_leaf()) {
        throw std::logic_error(
            "the loss uses a tensor that was computed from a parameter before this call. Compute "
            "it inside the function, or pass it as an argument with dp::shared");
      }
      reach.others.push_back(std::move(leaf));
    }
    return true;
  });
  return reach;
}

// Adds to `roots` the collectives that only other replicas' losses use. Those that none uses, such
// as a detached generator's, are left out, so their parameters get no gradient.
ReplicaBackward::Reach ReplicaBackward::agree_on_roots(ReplicaContext& context,
                                                       std::vector<at::Tensor>& roots,
                                                       const std::vector<Cut>& cuts,
                                                       CountKnown count) const {
  const auto results = std::exchange(context.collective_results, {});
  const auto edges = edges_of(results);
  // A nested backward may pass through collectives that have no result here.
  const bool must_agree =
      !results.empty() || (context.collectives > 0 && count != CountKnown::kBeforeBackward);
  while (true) {
    Reach reach = explore(roots, edges, count);
    reach.is_observed |= std::ranges::any_of(cuts, has_hooks, &Cut::leaf);
    if (reach.is_observed && count == CountKnown::kTooLate) refuse_observer();
    reach.wants_mean |= reach.is_observed;
    if (!must_agree) return reach;
    // For each result the members that use it, then those that want the mean, and then all.
    std::vector<int64_t> own;
    for (const auto& edge : edges)
      own.push_back(reach.collectives.count(edge.function.get()) > 0 ? 1 : 0);
    own.insert(own.end(), {reach.wants_mean ? 1 : 0, 1});
    const auto tally = all_reduce_as("the start of the backward pass", at::tensor(own));
    const auto* votes = tally.data_ptr<int64_t>();
    reach.wants_mean = votes[results.size()] > 0;
    bool agreed = true;
    for (size_t i = 0; i < results.size(); ++i) {
      if (votes[i] == 0 || votes[i] == votes[results.size() + 1]) continue;
      agreed = false;
      if (own[i] == 0) roots.push_back(results[i]);
    }
    if (agreed) return reach;
  }
}

at::Tensor ReplicaBackward::as_sum(at::Tensor gradient) const {
  if (!gradient.defined()) return gradient;
  if (gradient.scalar_type() == at::kHalf) gradient = gradient.to(type_of_sum(at::kHalf));
  if (!divisor_.defined()) return gradient;
  const auto divisor =
      divisor_.is_cpu() ? divisor_ : transport_internal::move_to(divisor_, gradient.device());
  return gradient.mul(divisor.to(gradient.scalar_type()));
}

void ReplicaBackward::receive(size_t index, at::Tensor gradient) {
  accumulate_into(gradients_[index], as_sum(std::move(gradient)), parameters_[index]);
  if (reporting_) reducer_->arrived(replica_, index);
}

// Captured leaves must not see a part of their gradient, and other replicas may share their graph.
std::vector<OutsideGradient> ReplicaBackward::run_with_captured(
    const ReplicaContext& context, const std::vector<at::Tensor>& roots,
    const std::vector<at::Tensor>& seeds, const Reach& reach, const std::vector<Cut>& cuts) {
  std::vector<bool> paused;
  for (const auto& leaf : reach.others)
    paused.push_back(!cut_of(cuts, leaf) && captured_hooks_.pause(leaf));
  auto inputs = reach.others;
  for (const size_t index : reach.parameters) inputs.push_back(parameters_[index]);
  auto results = autograd::grad(roots, inputs, seeds, /*retain_graph=*/true,
                                /*create_graph=*/false, /*allow_unused=*/true);
  inputs.clear();
  release_own_nodes(context, roots);
  std::vector<OutsideGradient> outside;
  for (size_t i = 0; i < reach.others.size(); ++i) {
    const bool is_captured = is_held_elsewhere(reach.others[i], paused[i]);
    if (const Cut* cut = cut_of(cuts, reach.others[i])) {
      cut->leaf.mutable_grad() = add_gradients(cut->leaf.grad(), results[i]);
    } else if (results[i].defined() && (is_captured || paused[i])) {
      outside.push_back({reach.others[i], as_sum(results[i]), is_captured});
    }
  }
  for (size_t i = 0; i < reach.parameters.size(); ++i)
    receive(reach.parameters[i], std::move(results[reach.others.size() + i]));
  return outside;
}

ShardOutcome ReplicaBackward::run(ReplicaContext& context, const Loss& loss,
                                  const std::vector<Cut>& cuts, const ShardPlace& place) {
  const base_internal::NoAutocast no_autocast;
  const at::Tensor& sum = loss.sum;
  std::vector<at::Tensor> roots;
  if (sum.requires_grad()) roots.push_back(sum);
  const Reach reach = agree_on_roots(context, roots, cuts, place.count);

  if (place.count != CountKnown::kTooLate) post_count(as_tensor(loss.count));
  const auto forget = c10::make_scope_exit([&] { divisor_.reset(); });
  Count count = 1;
  if (place.count == CountKnown::kBeforeBackward) {
    count = context.rendezvous.collect(context.member).tensor;
  } else if (reach.wants_mean) {
    divisor_ = provisional_divisor(context, loss.count, place);
    count = divisor_;
  }
  std::vector<at::Tensor> seeds;
  for (const auto& root : roots) seeds.push_back(at::zeros_like(root));
  if (sum.requires_grad()) seeds[0] = checked({seeds[0].fill_(1), count}).mean();
  reporting_ = reducer_ && (place.last || reducer_->wants_every_pass());
  if (reporting_) reducer_->expect(context, reach.parameters);

  std::vector<OutsideGradient> outside;
  const auto is_cut = [&](const at::Tensor& leaf) { return cut_of(cuts, leaf) != nullptr; };
  if (!std::ranges::all_of(reach.others, is_cut)) {
    outside = run_with_captured(context, roots, seeds, reach, cuts);
  } else if (!roots.empty()) {
    autograd::backward(roots, seeds);
  }
  if (std::exchange(reporting_, false)) reducer_->end_pass(replica_);
  for (const auto& cut : cuts) {
    if (cut.leaf.grad().defined()) outside.push_back({cut.piece, as_sum(cut.leaf.grad())});
    // A function that keeps its argument must not find the gradient of the sum there.
    if (place.count != CountKnown::kBeforeBackward) cut.leaf.mutable_grad().reset();
  }
  return {.loss = {sum.detach(), loss.count},
          .differentiable = sum.requires_grad(),
          .outside = std::move(outside)};
}

}  // namespace tutti::dp::internal
