#include "tutti/dp/internal/ranks/outside.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <set>
#include <utility>

#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

bool is_among(const at::Tensor& tensor, const std::vector<Term>& terms) {
  return std::ranges::any_of(terms, [&](const Term& each) { return each.tensor.is_same(tensor); });
}

std::vector<CommonTensor> find_common_tensors(std::vector<Argument>& arguments, bool same_batch,
                                              const std::vector<Term>& parameters) {
  std::vector<CommonTensor> common;
  for (auto& [path, tensor, axis] : arguments) {
    if (!tensor.requires_grad() || (axis && !same_batch)) continue;
    // What is computed from common leaves may still be the rank's own, so the sum is taken there.
    if (!same_batch) {
      walk_graph(edges_of({tensor}), [&](const torch::autograd::Node& node) {
        const auto leaf = leaf_of(node);
        if (leaf.defined() && !is_among(leaf, parameters)) common.push_back({path, leaf, leaf});
        return true;
      });
      if (!tensor.is_leaf()) continue;
    }
    const auto& added =
        common.emplace_back(CommonTensor{path, tensor, tensor.detach().requires_grad_()});
    // A leaf would refuse in-place operators that the argument allows.
    tensor = tensor.is_leaf() ? added.leaf : added.leaf.clone();
  }
  return common;
}

}  // namespace

RankArguments prepare_arguments_for_ranks(Scatterer& inputs, const RankCall& call) {
  auto& arguments = inputs.arguments();
  RankArguments shared;
  if (call.same_batch) {
    for (const auto& each : arguments) shared.must_match.push_back({each.path, each.tensor});
    if (c10::GradMode::is_enabled()) inputs.refuse_item_gradients();
  }
  const auto needs_gradient = [](const Argument& each) { return each.tensor.requires_grad(); };
  if (!call.trains || std::ranges::none_of(arguments, needs_gradient)) return shared;

  auto known = call.parameters();
  shared.common = find_common_tensors(arguments, call.same_batch, known);
  if (call.same_batch) return shared;
  for (const auto& each : shared.common) {
    known.push_back({each.name, each.leaf});
    if (each.leaf.is_same(each.tensor)) shared.must_match.push_back(known.back());
  }
  for (const auto& argument : arguments) {
    if (!argument.axis) continue;
    walk_graph(edges_of({argument.tensor}), [&](const torch::autograd::Node& node) {
      const auto leaf = leaf_of(node);
      if (leaf.defined() && !is_among(leaf, known)) call.on_leaf_behind_rows(argument, leaf);
      return true;
    });
  }
  return shared;
}

void sum_outside_gradients(Peers& peers, std::vector<Term> parameters, Sums& sums) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  std::vector<Term> leaves = std::move(parameters);
  std::vector<at::Tensor> targets;
  for (const Term& leaf : leaves) targets.push_back(leaf.tensor);
  const size_t first = leaves.size();
  for (const auto& [name, tensor, leaf] : sums.common) {
    if (is_among(leaf, leaves)) continue;
    leaves.push_back({c10::str("gradient ", leaves.size() - first + 1, ", for ", name), leaf});
    targets.push_back(tensor);
  }

  // What reaches these leaves is caught, and their grad() is left alone.
  std::vector<Term> caught;
  std::vector<at::Tensor> tensors;
  for (const Term& leaf : leaves) {
    caught.push_back({leaf.name, {}});
    tensors.push_back(leaf.tensor);
  }
  const auto swap_all = [&] {
    for (size_t i = 0; i < leaves.size(); ++i)
      std::swap(caught[i].tensor, leaves[i].tensor.mutable_grad());
  };
  const auto failure = base_internal::attempt([&] {
    const PausedHooks paused(tensors);
    swap_all();
    const auto swap_back = c10::make_scope_exit(swap_all);
    backward_outside(std::exchange(sums.outside, {}));
  });
  const char* what = "the gradients of shared tensors";
  peers.control().exchange({}, what, failure);

  const auto totals = sum_over_ranks(peers, what, caught);
  for (size_t i = 0; i < totals.size(); ++i) {
    if (!totals[i].tensor.defined() || !targets[i].requires_grad()) continue;
    sums.outside.push_back(
        {targets[i], transport_internal::move_to(totals[i].tensor, targets[i].device())});
  }
}

void check_captured(const std::vector<OutsideGradient>& outside,
                    const std::vector<Term>& parameters) {
  std::set<const void*> known;
  for (const Term& each : parameters) known.insert(each.tensor.unsafeGetTensorImpl());
  const auto stray = std::ranges::find_if(outside, [&](const OutsideGradient& each) {
    return each.is_captured && !known.contains(each.target.unsafeGetTensorImpl());
  });
  if (stray == outside.end()) return;
  throw Refusal(
      "a captured tensor",
      c10::str("the function captured a tensor of shape ", stray->target.sizes(),
               " that needs a gradient, which cannot be summed over the ranks. Pass it as an "
               "argument with dp::shared, or register it in the model. If it belongs to another "
               "network, freeze that, or give it a DataParallel of its own with the same group"));
}

}  // namespace tutti::dp::internal
