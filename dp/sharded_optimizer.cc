#include "tutti/dp/sharded_optimizer.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/engine/ranks.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp {
namespace {

// Largest first, each to the lightest share.
std::vector<std::vector<at::Tensor>> divide(std::vector<at::Tensor> tensors, size_t count) {
  std::ranges::stable_sort(tensors, std::greater(), &at::Tensor::numel);
  std::vector<std::vector<at::Tensor>> shares(count);
  std::vector<int64_t> loads(count);
  for (auto& tensor : tensors) {
    const size_t lightest = std::ranges::min_element(loads) - loads.begin();
    loads[lightest] += tensor.numel();
    shares[lightest].push_back(std::move(tensor));
  }
  return shares;
}

}  // namespace

ShardedOptimizer::ShardedOptimizer(std::shared_ptr<internal::Engine> engine, const Factory& factory)
    : engine_(std::move(engine)) {
  const auto held = engine_->lock();
  auto& replicas = engine_->replicas();
  replicas.keep_buffers_of(0);
  const auto& group = engine_->options().group;
  by_rank_ = divide(replicas.parameters(0), group.size());
  for (auto& masters : divide(by_rank_[group.rank()], replicas.size())) {
    const auto device = replicas.placement().devices[shares_.size()];
    auto& share =
        shares_.emplace_back(Share{.masters = masters, .locals = masters, .optimizer = nullptr});
    if (masters.empty()) continue;
    for (auto& local : share.locals) {
      if (device != replicas.placement().devices[0]) {
        local = transport_internal::move_to(local.detach(), device)
                    .set_requires_grad(local.requires_grad());
      }
    }
    share.optimizer = factory(share.locals);
    if (!share.optimizer)
      throw std::invalid_argument("dp::ShardedOptimizer's factory returned null");
  }
}

void ShardedOptimizer::step_share(const Share& share) const {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  if (!share.optimizer) return;
  if (share.locals[0].is_same(share.masters[0])) {
    share.optimizer->step();
    return;
  }
  // The weights come along, since the master may have changed since the last step.
  std::vector<at::Tensor> masters;
  std::vector<at::Tensor> locals;
  std::vector<at::Tensor> gradients;
  for (size_t i = 0; i < share.masters.size(); ++i) {
    if (!share.masters[i].grad().defined()) continue;
    masters.push_back(share.masters[i]);
    locals.push_back(share.locals[i]);
    gradients.push_back(share.masters[i].grad());
  }
  if (masters.empty()) return;
  const int64_t bytes = engine_->options().bucket_bytes;
  internal::overwrite(locals, internal::move_all(masters, locals[0].device(), bytes));
  gradients = internal::move_all(gradients, locals[0].device(), bytes);
  for (const auto& local : share.locals) local.mutable_grad().reset();
  for (size_t i = 0; i < locals.size(); ++i) locals[i].mutable_grad() = gradients[i];
  share.optimizer->step();
  for (const auto& local : locals) local.mutable_grad().reset();
  internal::overwrite(masters, internal::move_all(locals, masters[0].device(), bytes));
}

void ShardedOptimizer::step() {
  const auto held = engine_->lock();
  const auto step_shares = [&] {
    engine_->workers().run_all([&](size_t replica) { step_share(shares_[replica]); });
  };
  auto* peers = engine_->peers();
  if (!peers) return step_shares();

  peers->begin("ShardedOptimizer::step()", 0, base_internal::attempt(step_shares));
  for (size_t rank = 0; rank < by_rank_.size(); ++rank) {
    internal::broadcast_from(static_cast<int>(rank), *peers, by_rank_[rank],
                             engine_->options().bucket_bytes);
  }
}

void ShardedOptimizer::zero_grad() {
  for (const auto& parameters : by_rank_) {
    for (const auto& parameter : parameters) parameter.mutable_grad().reset();
  }
}

std::vector<torch::optim::Optimizer*> ShardedOptimizer::shards() const {
  std::vector<torch::optim::Optimizer*> optimizers;
  for (const auto& share : shares_) {
    if (share.optimizer) optimizers.push_back(share.optimizer.get());
  }
  return optimizers;
}

}  // namespace tutti::dp
