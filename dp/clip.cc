#include "tutti/dp/clip.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <unordered_set>

#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/ranks/totals.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp {
namespace {

using transport_internal::move_to;

// Fused kernels need lists of one dtype and device.
std::vector<std::vector<at::Tensor>> fusable_lists(const std::vector<at::Tensor>& tensors) {
  std::vector<std::vector<at::Tensor>> lists;
  for (const auto& bucket : internal::make_buckets(tensors, std::numeric_limits<int64_t>::max())) {
    auto& list = lists.emplace_back();
    for (const size_t index : bucket.members) list.push_back(tensors[index]);
  }
  return lists;
}

// Undefined if there are no tensors.
at::Tensor joint_norm(const std::vector<at::Tensor>& tensors, c10::Device device) {
  std::vector<at::Tensor> norms;
  for (const auto& list : fusable_lists(tensors)) {
    const auto own =
        at::_foreach_norm(list, 2, at::promote_types(list[0].scalar_type(), at::kFloat));
    norms.push_back(move_to(at::stack(own), device));
  }
  return norms.empty() ? at::Tensor() : at::linalg_vector_norm(at::cat(norms));
}

// The parameters whose gradients are divided among the ranks.
struct RankShares {
  explicit RankShares(const std::vector<at::Tensor>& parameters) : owners(parameters.size()) {
    for (const auto& each : internal::Engine::with_group()) {
      if (!each->options().shard_gradients) continue;
      const auto found = each->ownership().of(parameters);
      for (size_t i = 0; i < found.size(); ++i) {
        if (found[i]) owners[i] = found[i];
      }
      if (!found.empty() && !engine) engine = each;
    }
  }

  internal::Owners owners;
  // Null if there are none.
  std::shared_ptr<internal::Engine> engine;
};

// The norm of all ranks' `own` gradients, and of those that are the same on each.
at::Tensor norm_over_ranks(internal::Engine& engine, const at::Tensor& own,
                           const at::Tensor& common, const at::Tensor& like) {
  const auto held = engine.lock_with_ranks();
  const auto part = own.defined() ? own.to(at::kDouble).square() : own;
  auto squares =
      internal::sum_over_ranks(*engine.peers(), "dp::clip_grad_norm()", {{"a norm", part}})[0]
          .tensor;
  if (!squares.defined()) return common;
  squares = move_to(squares, like.device());
  if (common.defined()) squares = squares.add(common.to(at::kDouble).square());
  return squares.sqrt().to(c10::toRealValueType(at::promote_types(like.scalar_type(), at::kFloat)));
}

}  // namespace

at::Tensor clip_grad_norm(const std::vector<at::Tensor>& parameters, double max_norm) {
  if (!(max_norm > 0)) {
    throw std::invalid_argument(
        c10::str("dp::clip_grad_norm needs a positive max_norm, not ", max_norm));
  }
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  const RankShares shares(parameters);
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> own;
  std::vector<at::Tensor> common;
  at::Tensor first;
  std::unordered_set<const void*> seen;
  for (size_t i = 0; i < parameters.size(); ++i) {
    auto& gradient = parameters[i].mutable_grad();
    // Module::parameters() lists a tied weight twice.
    if (!gradient.defined() || !seen.insert(parameters[i].unsafeGetTensorImpl()).second) continue;
    if (!first.defined()) first = parameters[i];
    if (internal::is_kept_elsewhere(gradient)) continue;
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    values.push_back(internal::is_dense(gradient) ? gradient : gradient.values());
    if (!shares.owners[i]) {
      common.push_back(values.back());
    } else if (shares.owners[i]->rank == shares.engine->options().group.rank()) {
      own.push_back(values.back());
    }
  }
  if (!first.defined() && !shares.engine) return at::zeros({});
  if (!first.defined()) first = parameters[0];

  auto norm = joint_norm(common, first.device());
  if (shares.engine)
    norm = norm_over_ranks(*shares.engine, joint_norm(own, first.device()), norm, first);
  if (!norm.defined()) return at::zeros({});
  const auto scale = norm.add(1e-6).reciprocal().mul(max_norm).clamp_max(1);
  for (const auto& list : fusable_lists(values))
    at::_foreach_mul_(list, move_to(scale, list[0].device()));
  return norm;
}

}  // namespace tutti::dp
