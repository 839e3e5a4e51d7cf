#include "tutti/dp/internal/gradients/sums.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/workers/worker_pool.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {
namespace {

// Autograd may hand one tensor, or views of one, to several parameters.
bool is_ours_alone(const at::Tensor& tensor) {
  if (tensor.use_count() != 1) return false;
  const auto holders = tensor.storage().use_count();
  return holders == 1 || (holders == 2 && tensor.is_view() && tensor._base().use_count() == 1);
}

bool is_laid_out_as(const at::Tensor& tensor, const at::Tensor& like) {
  if (tensor.is_conj() || tensor.is_neg()) return false;
  return is_compact(like) ? tensor.strides() == like.strides() : tensor.is_contiguous();
}

}  // namespace

void accumulate_into(at::Tensor& slot, at::Tensor gradient, const at::Tensor& like) {
  if (!gradient.defined()) return;
  if (is_dense(slot)) {
    slot.add_(gradient.requires_grad() ? gradient.detach() : gradient);
    return;
  }
  if (slot.defined()) gradient = add_gradients(slot, gradient.detach());
  if (!is_dense(gradient)) {
    slot = gradient.detach().clone();
  } else if (is_ours_alone(gradient) && is_laid_out_as(gradient, like)) {
    slot = gradient.variable_data();
  } else {
    slot = copy_laid_out_as(gradient.detach(), like);
  }
}

Loss blank_loss(const ReplicaSet& replicas) {
  const auto& parameters = replicas.parameters(0);
  const bool precise = !parameters.empty() && parameters[0].scalar_type() == at::kDouble;
  return {
      at::zeros(
          {},
          at::TensorOptions(replicas.master_device()).dtype(precise ? at::kDouble : at::kFloat)),
      0};
}

void Sums::add_reduced(Gradients sums, const ReplicaSet& replicas) {
  reduced.resize(std::max(reduced.size(), sums.size()));
  for (size_t i = 0; i < sums.size(); ++i)
    add_at_owner(reduced[i], std::move(sums[i]), replicas.parameters(0)[i]);
}

void Sums::divide(const ReplicaSet& replicas) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  const auto& parameters = replicas.parameters(0);
  reduced.resize(parameters.size());
  if (!are_divided) {
    const Scale scale(loss.count);
    scale.apply(reduced);
    for (auto& each : outside) each.gradient = scale.times(each.gradient);
  }
  for (size_t i = 0; i < reduced.size(); ++i) {
    if (reduced[i].defined() && !is_kept_elsewhere(reduced[i]))
      reduced[i] = reduced[i].to(parameters[i].scalar_type());
  }
}

void Sums::absorb(Sums batch, const ReplicaSet& replicas, WorkerPool& workers) {
  const at::NoGradGuard no_grad;
  if (batch.common)
    std::ranges::move(*batch.common, std::back_inserter(common ? *common : common.emplace()));
  std::ranges::move(batch.outside, std::back_inserter(outside));
  loss = add(loss, batch.loss, batch.loss.sum.device());
  add_reduced(std::move(batch.reduced), replicas);
  if (!batch.has_whole_gradients) return;
  has_whole_gradients = true;
  workers.run_all([&](size_t replica) {
    auto& fresh = batch.gradients[replica];
    auto& held = gradients[replica];
    if (held.empty()) return held.swap(fresh);
    for (size_t i = 0; i < fresh.size(); ++i) {
      accumulate_into(held.at(i), std::move(fresh[i]), replicas.parameters(replica)[i]);
    }
  });
}

}  // namespace tutti::dp::internal
