#include "tutti/dp/clip.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <unordered_set>

#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/ranks/totals.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp {
namespace {

using transport_internal::move_to;

// Fused kernels need lists of one dtype and device.
std::vector<internal::Bucket> fusable(const std::vector<at::Tensor>& tensors) {
  return internal::make_buckets(tensors, std::numeric_limits<int64_t>::max());
}

// The norm of each defined tensor, on `device`.
std::vector<at::Tensor> norms_of(const std::vector<at::Tensor>& tensors, c10::Device device) {
  std::vector<at::Tensor> norms(tensors.size());
  for (const auto& bucket : fusable(tensors)) {
    const auto list = internal::at_places(tensors, bucket.members);
    const auto own = at::_foreach_norm(list, 2, at::promote_types(bucket.dtype, at::kFloat));
    const auto moved = bucket.device == device ? own : move_to(at::stack(own), device).unbind();
    for (size_t i = 0; i < moved.size(); ++i) norms[bucket.members[i]] = moved[i];
  }
  return norms;
}

// Joins them in an order that does not depend on where the gradients are: by type, and last first.
at::Tensor joint_norm(const std::vector<at::Tensor>& norms,
                      const std::vector<at::Tensor>& parameters) {
  std::vector<at::ScalarType> types;
  for (size_t i = norms.size(); i-- > 0;) {
    const auto type = parameters[i].scalar_type();
    if (norms[i].defined() && std::ranges::count(types, type) == 0) types.push_back(type);
  }
  std::vector<at::Tensor> ordered;
  for (const auto type : types) {
    for (size_t i = norms.size(); i-- > 0;) {
      if (norms[i].defined() && parameters[i].scalar_type() == type) ordered.push_back(norms[i]);
    }
  }
  return at::linalg_vector_norm(at::stack(ordered));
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

// Gives each parameter that has an owner and is `present` that owner's norm. Only one rank adds to
// each, so the sum is exact.
void share_norms(const RankShares& shares, const std::vector<bool>& present,
                 const std::vector<at::Tensor>& parameters, std::vector<at::Tensor>& norms) {
  internal::Ranks& ranks = shares.engine->ranks();
  const auto held = shares.engine->lock(ranks);
  auto type = at::kFloat;
  for (size_t i = 0; i < norms.size(); ++i) {
    if (present[i])
      type = at::promote_types(type, c10::toRealValueType(parameters[i].scalar_type()));
  }
  std::vector own(norms.size(), at::zeros({}, at::TensorOptions(ranks.device()).dtype(type)));
  for (size_t i = 0; i < norms.size(); ++i) {
    const auto& owner = shares.owners[i];
    if (owner && owner->rank == ranks.rank() && norms[i].defined()) own[i] = norms[i];
  }
  const auto all =
      internal::sum_over_ranks(ranks, "dp::clip_grad_norm()", {{"the norms", at::stack(own)}})[0];
  for (size_t i = 0; i < norms.size(); ++i) {
    if (shares.owners[i] && present[i]) norms[i] = all[static_cast<int64_t>(i)];
  }
}

}  // namespace

at::Tensor clip_grad_norm(const std::vector<at::Tensor>& parameters, double max_norm) {
  base_internal::require(max_norm > 0, "dp::clip_grad_norm needs a positive max_norm, not ",
                         max_norm);
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  const RankShares shares(parameters);
  std::vector<at::Tensor> values(parameters.size());
  std::vector<bool> present(parameters.size());
  std::unordered_set<const void*> seen;
  for (size_t i = 0; i < parameters.size(); ++i) {
    auto& gradient = parameters[i].mutable_grad();
    // Module::parameters() lists a tied weight twice.
    present[i] = gradient.defined() && seen.insert(parameters[i].unsafeGetTensorImpl()).second;
    if (!present[i] || internal::is_kept_elsewhere(gradient)) continue;
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    values[i] = internal::is_dense(gradient) ? gradient : gradient.values();
  }
  const auto first = static_cast<size_t>(std::ranges::find(present, true) - present.begin());
  const auto device = shares.engine            ? shares.engine->ranks().device()
                      : first < present.size() ? parameters[first].device()
                                               : c10::Device(c10::kCPU);
  auto norms = norms_of(values, device);
  if (shares.engine) share_norms(shares, present, parameters, norms);
  if (std::ranges::none_of(norms, &at::Tensor::defined)) return at::zeros({});
  const auto norm = joint_norm(norms, parameters);
  const auto scale = norm.add(1e-6).reciprocal().mul(max_norm).clamp_max(1);
  for (const auto& bucket : fusable(values))
    at::_foreach_mul_(internal::at_places(values, bucket.members), move_to(scale, bucket.device));
  return norm;
}

}  // namespace tutti::dp
