#include "tutti/dp/internal/gradients/replica_backward.h"

#include <ATen/Functions.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {

namespace autograd = torch::autograd;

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

// The leaves of a graph.
struct ReplicaBackward::Reach {
  std::vector<size_t> parameters;
  std::vector<at::Tensor> others;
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

ReplicaBackward::Reach ReplicaBackward::explore(const std::vector<at::Tensor>& roots) const {
  Reach reach;
  ska::flat_hash_set<const autograd::Node*> seen(8 * parameters_.size());
  std::vector<autograd::Edge> edges;
  std::vector<const autograd::Node*> stack;
  const auto visit = [&](const autograd::Edge& edge) {
    if (edge.is_valid() && seen.insert(edge.function.get()).second)
      stack.push_back(edge.function.get());
  };
  for (const auto& root : roots) visit(edges.emplace_back(autograd::impl::gradient_edge(root)));
  while (!stack.empty()) {
    const auto* node = stack.back();
    stack.pop_back();
    for (const auto& edge : node->next_edges()) visit(edge);
    if (node->num_outputs() > 0) continue;
    if (const auto* sink = dynamic_cast<const Sink*>(node)) {
      if (sink->owner == self_) {
        reach.parameters.push_back(sink->index);
        continue;
      }
      throw std::logic_error(
          "the loss depends on another replica's parameters, or on an earlier call's graph. Use "
          "only the model that the function is given, and detach() what is kept between calls");
    }
    const auto* leaf = dynamic_cast<const autograd::AccumulateGrad*>(node);
    if (!leaf) continue;
    if (!leaf->variable.is_leaf()) {
      throw std::logic_error(
          "the loss uses a tensor that was computed from a parameter before this call. Compute it "
          "inside the function, or pass it as an argument with dp::shared");
    }
    reach.others.push_back(leaf->variable);
  }
  return reach;
}

void ReplicaBackward::receive(size_t index, at::Tensor gradient) {
  accumulate_into(gradients_[index], std::move(gradient), parameters_[index]);
  if (reporting_) reducer_->arrived(replica_, index);
}

ShardOutcome ReplicaBackward::run(ReplicaContext& context, const Loss& loss,
                                  const std::vector<Cut>& cuts, bool last) {
  const base_internal::NoAutocast no_autocast;
  const at::Tensor& sum = loss.sum;
  std::vector<OutsideGradient> outside;
  auto roots = std::exchange(context.collective_results, {});
  std::vector<at::Tensor> seeds;
  for (const auto& root : roots) seeds.push_back(at::zeros_like(root));
  if (sum.requires_grad()) {
    roots.push_back(sum);
    seeds.push_back(at::ones_like(sum));
  }
  auto reach = explore(roots);
  reporting_ = reducer_ && last;
  if (reporting_) reducer_->expect(replica_, reach.parameters);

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
    for (size_t i = 0; i < reach.others.size(); ++i) {
      const auto cut = cut_of(reach.others[i]);
      if (cut != cuts.end()) {
        cut->leaf.mutable_grad() = add_gradients(cut->leaf.grad(), results[i]);
      } else if (results[i].defined()) {
        outside.push_back({reach.others[i], results[i]});
      }
    }
    for (size_t i = 0; i < reach.parameters.size(); ++i) {
      receive(reach.parameters[i], std::move(results[reach.others.size() + i]));
    }
  } else if (!roots.empty()) {
    autograd::backward(roots, seeds);
  }
  for (const auto& cut : cuts) {
    if (cut.leaf.grad().defined()) outside.push_back({cut.piece, cut.leaf.grad()});
  }
  return {.loss = {sum.detach(), loss.count},
          .differentiable = sum.requires_grad(),
          .outside = std::move(outside)};
}

}  // namespace tutti::dp::internal
