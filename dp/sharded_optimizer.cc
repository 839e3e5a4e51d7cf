#include "tutti/dp/sharded_optimizer.h"

#include <ATen/core/grad_mode.h>
#include <c10/core/GradMode.h>
#include <torch/optim/lbfgs.h>

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/dp/internal/engine/masters.h"
#include "tutti/dp/internal/optimizer/group_links.h"
#include "tutti/dp/internal/optimizer/optimizer_state.h"
#include "tutti/dp/internal/optimizer/rank_options.h"
#include "tutti/dp/internal/optimizer/share.h"
#include "tutti/dp/internal/optimizer/state_archive.h"
#include "tutti/dp/internal/optimizer/update.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp {
namespace {

// In the master's order, which is the same on every rank.
internal::NamedTensors select_parameters(const internal::NamedTensors& master,
                                         const std::vector<at::Tensor>& wanted) {
  const auto known = internal::keys_of(master.tensors);
  for (size_t i = 0; i < wanted.size(); ++i) {
    base_internal::require(known.contains(internal::key_of(wanted[i])),
                           "dp::ShardedOptimizer's parameters[", i,
                           "] is no parameter of the master. ",
                           "To update another tensor, add it to a group in the factory");
  }
  const auto keys = internal::keys_of(wanted);
  internal::NamedTensors selected;
  for (size_t i = 0; i < master.tensors.size(); ++i) {
    if (!keys.contains(internal::key_of(master.tensors[i]))) continue;
    selected.names.push_back(master.names[i]);
    selected.tensors.push_back(master.tensors[i]);
  }
  return selected;
}

// One share for each replica, from this rank's part `own` of the `covered` parameters.
std::vector<internal::Share> make_shares(const internal::ReplicaSet& replicas,
                                         const std::vector<at::Tensor>& own,
                                         const std::vector<at::Tensor>& covered,
                                         const ShardedOptimizer::Factory& factory) {
  const auto parts = internal::divide_evenly(own, replicas.size());
  std::vector<internal::Share> shares(parts.size());
  auto taken = internal::keys_of(replicas.parameters(0));
  for (size_t replica = 0; replica < shares.size(); ++replica) {
    auto& share = shares[replica];
    share.parameters = parts[replica];
    if (replicas.placement().moves) share.device = replicas.placement().devices[replica];
    auto shown = share.parameters;
    // A rank without a share still needs the groups, and the tensors from outside the master.
    if (replica == 0 && shown.empty() && !covered.empty()) shown.push_back(covered.back());
    if (shown.empty()) continue;
    // Adagrad, for one, makes its state in its constructor.
    const internal::TemporaryMove move(shown, share.device, replicas.bucket_bytes());
    share.optimizer = factory(shown);
    base_internal::require(share.optimizer != nullptr,
                           "dp::ShardedOptimizer's factory returned null");
    base_internal::require(
        !dynamic_cast<torch::optim::LBFGS*>(share.optimizer.get()),
        "LBFGS cannot be sharded, since each step depends on all parameters. "
        "Use it on parallel.module()->parameters(), with backward() in its closure");
    internal::drop_taken(share, taken);
  }
  return shares;
}

internal::Ownership::Claim claim_of(const std::vector<std::vector<at::Tensor>>& by_rank,
                                    const std::vector<internal::Share>& shares) {
  internal::Ownership::Claim claim;
  for (size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const auto& parameter : by_rank[rank])
      claim[internal::key_of(parameter)] = {.rank = static_cast<int>(rank)};
  }
  for (size_t replica = 0; replica < shares.size(); ++replica) {
    for (const auto& parameter : shares[replica].parameters)
      claim[internal::key_of(parameter)].replica = replica;
  }
  return claim;
}

// Lets the ranks tell two optimizers of one model apart.
std::string describe_coverage(const std::vector<std::string>& names) {
  return c10::str(" on ", names.size(), " parameters (names ",
                  std::hash<std::string>()(c10::Join(" ", names)) % 1000000, ")");
}

void copy_values(const at::Tensor& saved, const at::Tensor& target) { target.copy_(saved); }

}  // namespace

struct ShardedOptimizer::Parts {
  internal::ParametersByName covered;
  std::string coverage;
  std::vector<std::vector<at::Tensor>> by_rank;
  std::vector<internal::Share> shares;
  std::vector<internal::GroupLink> links;
  std::shared_ptr<const internal::Ownership::Claim> claim;
};

ShardedOptimizer::ShardedOptimizer(std::shared_ptr<internal::Engine> engine,
                                   const std::optional<std::vector<at::Tensor>>& parameters,
                                   const Factory& factory)
    : Optimizer(internal::ParamGroups(), std::make_unique<torch::optim::OptimizerOptions>()),
      engine_(std::move(engine)),
      parts_(std::make_unique<Parts>()) {
  const auto held = engine_->lock();
  auto& replicas = engine_->replicas();
  replicas.keep_buffers_of(0);
  const auto& master = replicas.inventory(0).parameters;
  const auto [names, covered] = select_parameters(master, parameters.value_or(master.tensors));
  for (size_t i = 0; i < names.size(); ++i) parts_->covered[names[i]] = covered[i];
  parts_->coverage = describe_coverage(names);

  const auto& group = engine_->options().group;
  parts_->by_rank = internal::divide_evenly(covered, group.size());
  parts_->shares = make_shares(replicas, parts_->by_rank[group.rank()], covered, factory);
  parts_->links = internal::link_groups(parts_->shares, covered);
  for (const auto& link : parts_->links) param_groups_.push_back(link.seen);
  if (const auto& first = parts_->shares[0].optimizer) defaults_ = first->defaults().clone();
  parts_->claim = engine_->ownership().add(claim_of(parts_->by_rank, parts_->shares));
}

ShardedOptimizer::ShardedOptimizer(ShardedOptimizer&&) noexcept = default;
ShardedOptimizer& ShardedOptimizer::operator=(ShardedOptimizer&&) noexcept = default;
ShardedOptimizer::~ShardedOptimizer() = default;

at::Tensor ShardedOptimizer::step(LossClosure closure) {
  at::Tensor loss;
  // Before the lock, since the closure calls the wrapper.
  if (closure) {
    const at::AutoGradMode with_grad(true);
    loss = closure();
  }
  const auto held = engine_->lock(engine_->ranks());
  const int64_t bucket_bytes = engine_->options().bucket_bytes;
  const auto settle_options = [&] {
    if (!state_.empty()) {
      throw std::logic_error("dp::ShardedOptimizer does not use its state(); set that of shards()");
    }
    internal::push_options(param_groups_, parts_->links);
    internal::pull_options(param_groups_, parts_->links);
  };
  const auto step_shares = [&] {
    internal::update_shares(
        parts_->shares, engine_->replicas(), engine_->workers(),
        engine_->options().shard_gradients ? internal::Check::kIfWorthIt : internal::Check::kNever);
  };
  internal::Ranks& ranks = engine_->ranks();
  auto by_rank = parts_->by_rank;
  size_t frozen = 0;
  std::vector<internal::ReplicaSet::Use> received;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    frozen += std::erase_if(by_rank[rank], [](const at::Tensor& parameter) {
      return !parameter.requires_grad() && !parameter.grad().defined();
    });
    if (rank == ranks.rank()) continue;
    for (const auto& parameter : by_rank[rank]) received.push_back({parameter, 0});
  }
  // The ranks meet first, so that a step which one of them skips changes nothing.
  internal::begin_with_same_options(
      ranks, c10::str("ShardedOptimizer::step()", parts_->coverage, ", ", frozen, " frozen"),
      parts_->links, base_internal::attempt(settle_options));
  ranks.end(base_internal::attempt(step_shares));
  for (int rank = 0; rank < std::ssize(by_rank); ++rank)
    internal::broadcast_from(rank, ranks, by_rank[rank], bucket_bytes);
  if (!received.empty()) engine_->replicas().note_changes(received);
  return loss;
}

internal::OptimizerState internal::OptimizerAccess::state_of(torch::optim::Optimizer& optimizer,
                                                             const ParameterNames& names) {
  auto* sharded = dynamic_cast<ShardedOptimizer*>(&optimizer);
  if (!sharded) return {optimizer, names};
  auto& parts = *sharded->parts_;
  auto held = std::make_shared<Engine::Held>(sharded->engine_->lock());
  return {parts.shares, parts.covered, optimizer.param_groups(),
          parts.links,  names,         std::move(held)};
}

void internal::OptimizerAccess::check_ranks_agree(ShardedOptimizer& optimizer) {
  const auto held = optimizer.engine_->lock(optimizer.engine_->ranks());
  auto& parts = *optimizer.parts_;
  internal::begin_with_same_options(
      optimizer.engine_->ranks(), "the saving of a ShardedOptimizer" + parts.coverage, parts.links,
      base_internal::attempt([&] { push_options(optimizer.param_groups(), parts.links); }));
}

void ShardedOptimizer::save(torch::serialize::OutputArchive& archive) const {
  const auto held = engine_->lock(engine_->ranks());
  const auto own_part = [&] {
    // Saving only reads the groups.
    auto& groups = const_cast<internal::ParamGroups&>(param_groups_);
    return internal::write_state(
        internal::OptimizerState(parts_->shares, parts_->covered, groups, parts_->links, {}, {})
            .save());
  };
  internal::Ranks& ranks = engine_->ranks();
  if (ranks.is_alone()) {
    // The archive may be written after a later step.
    const auto copy = [](const at::Tensor& own) {
      return own.to(c10::kCPU, own.dtype(), false, true);
    };
    return internal::write_fields(internal::map_tensors(own_part(), copy), archive);
  }
  std::string own;
  internal::begin_with_same_options(
      ranks, "ShardedOptimizer::save()" + parts_->coverage, parts_->links,
      base_internal::attempt([&] { own = internal::to_bytes(own_part()); }));
  internal::SavedState all;
  // Every rank has the tensors from outside the master. Rank 0's are kept.
  for (auto& bytes : ranks.all_gather("the state of a ShardedOptimizer", std::exchange(own, {})))
    all.merge(internal::read_state(internal::from_bytes(std::exchange(bytes, {}))));
  internal::write_fields(internal::write_state(all), archive);
}

void ShardedOptimizer::load(torch::serialize::InputArchive& archive) {
  internal::OptimizerAccess::state_of(*this, {}).load(
      internal::read_state(internal::fields_of(archive)), copy_values);
}

std::vector<torch::optim::Optimizer*> ShardedOptimizer::shards() const {
  const auto has_tensors = [](const auto& group) { return !group.params().empty(); };
  std::vector<torch::optim::Optimizer*> optimizers;
  for (const auto& share : parts_->shares) {
    if (!share.optimizer) continue;
    if (!share.parameters.empty() ||
        std::ranges::any_of(share.optimizer->param_groups(), has_tensors)) {
      optimizers.push_back(share.optimizer.get());
    }
  }
  return optimizers;
}

}  // namespace tutti::dp
