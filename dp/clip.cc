#include "tutti/dp/clip.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <limits>
#include <stdexcept>
#include <unordered_set>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp {

at::Tensor clip_grad_norm(const std::vector<at::Tensor>& parameters, double max_norm) {
  using transport_internal::move_to;
  if (!(max_norm > 0)) {
    throw std::invalid_argument(
        c10::str("dp::clip_grad_norm needs a positive max_norm, not ", max_norm));
  }
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  std::vector<at::Tensor> values;
  std::unordered_set<const void*> seen;
  for (const auto& parameter : parameters) {
    // Module::parameters() lists a tied weight twice.
    if (!parameter.grad().defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second)
      continue;
    auto& gradient = parameter.mutable_grad();
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    values.push_back(internal::is_dense(gradient) ? gradient : gradient.values());
  }
  if (values.empty()) return at::zeros({});

  // Fused kernels need lists of one dtype and device.
  std::vector<std::vector<at::Tensor>> lists;
  std::vector<at::Tensor> norms;
  for (const auto& bucket : internal::make_buckets(values, std::numeric_limits<int64_t>::max())) {
    auto& list = lists.emplace_back();
    for (const size_t index : bucket.members) list.push_back(values[index]);
    const auto own = at::_foreach_norm(list, 2, at::promote_types(bucket.dtype, at::kFloat));
    norms.push_back(move_to(at::stack(own), values[0].device()));
  }
  auto norm = at::linalg_vector_norm(at::cat(norms));
  const auto scale = norm.add(1e-6).reciprocal().mul(max_norm).clamp_max(1);
  for (const auto& list : lists) at::_foreach_mul_(list, move_to(scale, list[0].device()));
  return norm;
}

}  // namespace tutti::dp
