#include "tutti/dp/internal/ranks/outside.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/ranks/totals.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

thread_local bool is_summing = false;

bool is_among(const at::Tensor& tensor, const std::vector<Term>& terms) {
  return std::ranges::any_of(terms, [&](const Term& each) { return each.tensor.is_same(tensor); });
}

}  // namespace

std::vector<Term> find_common_leaves(
    const std::vector<Argument>& arguments, std::vector<Term> parameters,
    const std::function<void(const Argument&, const at::Tensor& leaf)>& on_other_leaf) {
  std::vector<Term> known = std::move(parameters);
  const auto first = std::ssize(known);
  for (const bool is_split : {false, true}) {
    for (const Argument& argument : arguments) {
      if (argument.axis.has_value() != is_split) continue;
      walk_graph(edges_of({argument.tensor}), [&](const torch::autograd::Node& node) {
        const auto leaf = leaf_of(node);
        if (!leaf.defined() || is_among(leaf, known)) return true;
        if (is_split) {
          on_other_leaf(argument, leaf);
        } else {
          known.push_back({argument.path, leaf});
        }
        return true;
      });
    }
  }
  return {known.begin() + first, known.end()};
}

bool ranks_will_add_gradients() { return is_summing; }

void sum_outside_gradients(Ranks& ranks, std::vector<Term> parameters, Sums& sums) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  std::vector<Term> leaves = std::move(parameters);
  const size_t first = leaves.size();
  for (const auto& [name, leaf] : *sums.common) {
    if (is_among(leaf, leaves)) continue;
    leaves.push_back({c10::str("gradient ", leaves.size() - first + 1, ", for ", name), leaf});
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
    const auto done =
        c10::make_scope_exit([before = std::exchange(is_summing, true)] { is_summing = before; });
    swap_all();
    const auto swap_back = c10::make_scope_exit(swap_all);
    backward_outside(std::exchange(sums.outside, {}));
  });
  const char* what = "the gradients of shared tensors";
  ranks.share_failure(what, failure);

  const auto totals = sum_over_ranks(ranks, what, caught);
  for (size_t i = 0; i < totals.size(); ++i) {
    if (!totals[i].defined() || !tensors[i].requires_grad()) continue;
    sums.outside.push_back(
        {{edge_of(tensors[i])}, transport_internal::move_to(totals[i], tensors[i].device())});
  }
}

}  // namespace tutti::dp::internal
