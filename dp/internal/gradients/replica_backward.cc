#include "tutti/dp/internal/gradients/replica_backward.h"

#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

namespace autograd = torch::autograd;

namespace {

// About the count of the whole batch, as a 0-d tensor. If the replicas `meet`, it is exact.
at::Tensor estimate_total(const Count& count, double batch_ratio, bool meet) {
  const auto own = as_tensor(count);
  if (!meet) return own.clamp_min(1).mul(batch_ratio);
  return all_reduce_as("the count of a float16 loss", own.to(at::kDouble)).clamp_min(1);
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
// node and by our list.
bool is_held_elsewhere(const at::Tensor& leaf) { return leaf.use_count() > 2; }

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
  bool has_half = false;
};

ReplicaBackward::ReplicaBackward(const ReplicaSet& replicas, size_t replica, Gradients& gradients,
                                 Reducer* reducer)
    : parameters_(replicas.parameters(replica)),
      replica_(replica),
      gradients_(gradients),
      reducer_(reducer),
      self_(std::make_shared<ReplicaBackward*>(this)) {
  gradients_.resize(parameters_.size());
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].requires_grad())
      links_.add(parameters_[i], base_internal::make_node<Sink>(self_, i));
  }
}

ReplicaBackward::~ReplicaBackward() { *self_ = nullptr; }

ReplicaBackward::Reach ReplicaBackward::explore(const std::vector<at::Tensor>& roots,
                                                const autograd::edge_list& collectives) const {
  Reach reach;
  ska::flat_hash_set<const autograd::Node*> wanted;
  for (const auto& edge : collectives) wanted.insert(edge.function.get());
  walk_graph(edges_of(roots), [&](const autograd::Node& node) {
    if (node.num_inputs() > 0 && node.input_metadata(0).dtype() == at::kHalf) reach.has_half = true;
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
                                                       std::vector<at::Tensor>& roots) const {
  const auto results = std::exchange(context.collective_results, {});
  const auto edges = edges_of(results);
  while (true) {
    Reach reach = explore(roots, edges);
    if (results.empty()) return reach;
    // For each result the members that use it, then those with float16, and then all.
    std::vector<int64_t> own;
    for (const auto& edge : edges)
      own.push_back(reach.collectives.count(edge.function.get()) > 0 ? 1 : 0);
    own.insert(own.end(), {reach.has_half ? 1 : 0, 1});
    const auto tally = all_reduce_as("the start of the backward pass", at::tensor(own));
    const auto* votes = tally.data_ptr<int64_t>();
    reach.has_half = votes[results.size()] > 0;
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

ShardOutcome ReplicaBackward::run(ReplicaContext& context, const Loss& loss,
                                  const std::vector<Cut>& cuts, const ShardPlace& place) {
  const base_internal::NoAutocast no_autocast;
  const at::Tensor& sum = loss.sum;
  std::vector<OutsideGradient> outside;
  std::vector<at::Tensor> roots;
  if (sum.requires_grad()) roots.push_back(sum);
  const bool has_collectives = !context.collective_results.empty();
  const Reach reach = agree_on_roots(context, roots);

  // A loss scale suits the mean's gradients, so in float16 those of the sum would overflow.
  const auto& meeting = context.rendezvous;
  const bool meet = !meeting.is_alone() && !meeting.options().obstacle &&
                    (place.expects_half || (has_collectives && reach.has_half));
  const auto forget = c10::make_scope_exit([&] { divisor_.reset(); });
  if (meet || reach.has_half) divisor_ = estimate_total(loss.count, place.batch_ratio, meet);
  std::vector<at::Tensor> seeds;
  for (const auto& root : roots) seeds.push_back(at::zeros_like(root));
  if (sum.requires_grad()) {
    seeds[0].fill_(1);
    if (divisor_.defined()) seeds[0].div_(transport_internal::move_to(divisor_, sum.device()));
  }
  reporting_ = reducer_ && (place.last || reducer_->wants_every_pass());
  if (reporting_) reducer_->expect(context, reach.parameters);

  const auto cut_of = [&](const at::Tensor& leaf) {
    return std::ranges::find_if(cuts, [&](const Cut& cut) { return cut.leaf.is_same(leaf); });
  };
  if (std::ranges::any_of(reach.others,
                          [&](const at::Tensor& leaf) { return cut_of(leaf) == cuts.end(); })) {
    // Captured leaves must not see unscaled gradients, and other replicas may share their graph.
    auto inputs = reach.others;
    for (const size_t index : reach.parameters) inputs.push_back(parameters_[index]);
    auto results = autograd::grad(roots, inputs, seeds, /*retain_graph=*/true,
                                  /*create_graph=*/false, /*allow_unused=*/true);
    inputs.clear();
    release_own_nodes(context, roots);
    for (size_t i = 0; i < reach.others.size(); ++i) {
      const auto cut = cut_of(reach.others[i]);
      if (cut != cuts.end()) {
        cut->leaf.mutable_grad() = add_gradients(cut->leaf.grad(), results[i]);
      } else if (results[i].defined() && is_held_elsewhere(reach.others[i])) {
        outside.push_back({reach.others[i], as_sum(results[i]), /*is_captured=*/true});
      }
    }
    for (size_t i = 0; i < reach.parameters.size(); ++i) {
      receive(reach.parameters[i], std::move(results[reach.others.size() + i]));
    }
  } else if (!roots.empty()) {
    autograd::backward(roots, seeds);
  }
  if (std::exchange(reporting_, false)) reducer_->end_pass(replica_);
  for (const auto& cut : cuts) {
    if (cut.leaf.grad().defined()) outside.push_back({cut.piece, as_sum(cut.leaf.grad())});
  }
  return {.loss = {sum.detach(), loss.count},
          .differentiable = sum.requires_grad(),
          .outside = std::move(outside)};
}

}  // namespace tutti::dp::internal
