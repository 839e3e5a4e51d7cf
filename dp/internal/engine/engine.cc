#include "tutti/dp/internal/engine/engine.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/engine/ranks.h"
#include "tutti/dp/internal/engine/shards.h"
#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/gradients/reducer.h"
#include "tutti/dp/internal/workers/tape.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/base/thread_budget.h"

namespace tutti::dp::internal {
namespace {

void check_options(const Options& options) {
  base_internal::require(options.micro_batch_rows >= 0,
                         "dp::Options::micro_batch_rows must be zero or more, not ",
                         options.micro_batch_rows);
  base_internal::require(options.bucket_bytes > 0,
                         "dp::Options::bucket_bytes must be positive, not ", options.bucket_bytes);
  check_shard_options(options);
}

std::optional<Turns> turns_for(const device::Placement& placement, const Options& options) {
  if (options.shards == 0) return std::nullopt;
  return Turns{shards_of_rank(options.shards, options.group.rank(), options.group.size()).begin,
               placement.devices};
}

// The wrappers that have a group. The mutex also guards what they have published.
struct Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<Engine>> engines;
};

Registry& registry() {
  static Registry one;
  return one;
}

}  // namespace

Engine::Engine(const ModuleFactory& factory, const device::Placement& placement,
               const Options& options)
    : options_(options),
      replicas_(factory, replica_for_each_shard(placement, options), options.bucket_bytes),
      workers_(replicas_.placement().devices, turns_for(placement, options)),
      range_{.all = replicas_.size()},
      has_micro_batches_(options.micro_batch_rows > 0) {
  if (options.group.size() == 1) return;
  const auto held = control_of(options.group)->hold();
  check_ranks_match(replicas_, options);
  peers_ = std::make_unique<Peers>(options.group, replicas_.master_device());
  broadcast_from(0, *peers_, replicas_.parameters(0), options.bucket_bytes);
  broadcast_from(0, *peers_, replicas_.inventory(0).buffers.tensors, options.bucket_bytes);
  std::vector<ReplicaSet::Use> received;
  for (const auto& parameter : replicas_.parameters(0)) received.push_back({parameter, 0});
  replicas_.note_changes(received);
  range_.all = 0;
  const auto sizes =
      gather_numbers(*peers_, "the count of replicas",
                     std::vector<size_t>{replicas_.size(), has_micro_batches_ ? 1U : 0U});
  for (int rank = 0; rank < options.group.size(); ++rank) {
    if (rank == options.group.rank()) range_.first = range_.all;
    range_.all += sizes[rank][0];
    has_micro_batches_ = has_micro_batches_ || sizes[rank][1] > 0;
  }
  publish_parameters();
}

std::shared_ptr<Engine> Engine::make(const ModuleFactory& factory,
                                     const device::Placement& placement, const Options& options) {
  check_options(options);
  // The factory draws the first weights.
  const auto limit = options.shards > 0 ? base_internal::keep_to_one_thread() : nullptr;
  std::shared_ptr<Engine> engine(
      new Engine(factory, local_share(placement, options.group), options));
  if (limit) engine->thread_limits_.insert(limit);
  if (engine->peers_) {
    const std::lock_guard lock(registry().mutex);
    std::erase_if(registry().engines, [](const auto& each) { return each.expired(); });
    registry().engines.push_back(engine);
  }
  return engine;
}

std::vector<std::shared_ptr<Engine>> Engine::with_group() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::shared_ptr<Engine>> living;
  for (const auto& each : registry().engines) {
    if (auto engine = each.lock()) living.push_back(std::move(engine));
  }
  return living;
}

std::vector<Term> Engine::parameters_with_group() {
  std::vector<Term> parameters;
  for (const auto& engine : with_group()) {
    const std::lock_guard lock(registry().mutex);
    const auto& [names, tensors] = engine->published_;
    const auto owner = "' of wrapper " + std::to_string(engine->peers_->wrapper());
    for (size_t i = 0; i < names.size(); ++i)
      parameters.push_back({"'" + names[i] + owner, tensors[i]});
  }
  return parameters;
}

void Engine::publish_parameters() {
  const auto& now = replicas_.inventory(0).parameters;
  const auto same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
  if (!peers_ || std::ranges::equal(now.tensors, published_.tensors, same)) return;
  const std::lock_guard lock(registry().mutex);
  published_ = now;
}

void Engine::check_caller() const {
  if (ReplicaContext::is_inside(workers_) || editor_ == std::this_thread::get_id()) {
    throw std::logic_error("a replica cannot call the DataParallel that it runs in");
  }
}

Engine::Held Engine::wait_for_turn() {
  const auto self = std::this_thread::get_id();
  turns_.wait([&] {
    std::thread::id seen;
    return owner_.compare_exchange_strong(seen, self) || seen == self;
  });
  ++depth_;
  const auto release = [](Engine* engine) {
    if (--engine->depth_ > 0) return;
    engine->owner_ = std::thread::id();
    engine->turns_.notify();
  };
  return {.group = {}, .wrapper = {this, release}};
}

Engine::Held Engine::lock() {
  check_caller();
  if (Tape::current()) {
    throw std::logic_error(
        "dp::checkpoint cannot repeat a call of a DataParallel. Put the checkpoint inside the "
        "model, or inside the function that the replicas run");
  }
  Held held = wait_for_turn();
  // The threads of an operator decide its rounding, also in the caller's optimizer.
  if (options_.shards > 0 && !ReplicaContext::current())
    thread_limits_.insert(base_internal::keep_to_one_thread());
  return held;
}

// The group comes first, since its holder may need this wrapper as a guest.
Engine::Held Engine::lock_with_ranks() {
  check_caller();
  auto group = peers_ ? peers_->control().hold() : std::unique_lock<std::recursive_mutex>();
  Held held = lock();
  held.group = std::move(group);
  return held;
}

void Engine::check_drift(std::vector<Term> others) {
  if (!drift_.is_due()) return;
  const auto& [names, parameters] = replicas_.inventory(0).parameters;
  for (size_t i = 0; i < names.size(); ++i)
    others.push_back({"the parameter '" + names[i] + "'", parameters[i]});
  drift_.run(*peers_, others);
}

Owners Engine::owners_of_gradients() {
  if (!options_.shard_gradients) return {};
  const auto& parameters = replicas_.parameters(0);
  Owners owners = ownership_.of(parameters);
  if (owners.empty()) {
    if (!std::exchange(warned_of_owners_, true)) {
      TORCH_WARN(
          "Tutti: Options::shard_gradients is set, but this model has no dp::ShardedOptimizer, so "
          "the master gets the whole gradient. Make that optimizer before the first step.");
    }
    return owners;
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (has_hooks(parameters[i])) owners[i].reset();
  }
  return gradients_travel(replicas_, peers()) ? owners : Owners();
}

void Engine::refresh(Check check) {
  replicas_.unlink();
  replicas_.refresh(check);
  publish_parameters();
}

std::shared_ptr<const void> Engine::hold_weights(
    const std::optional<std::vector<at::Tensor>>& tensors) {
  const auto held = lock();
  return replicas_.hold(tensors);
}

void Engine::for_each_replica(const std::function<void(size_t)>& change) {
  const auto held = lock();
  editor_ = std::this_thread::get_id();
  const auto leave = c10::make_scope_exit([&] { editor_ = std::thread::id(); });
  replicas_.unlink();
  replicas_.for_each(change);
  publish_parameters();
  relink();
}

void Engine::link() {
  has_graphs_ = has_graphs_ || c10::GradMode::is_enabled();
  if (has_graphs_ || !c10::InferenceMode::is_enabled()) replicas_.link();
}

void Engine::relink() {
  if (has_graphs_) replicas_.link();
}

}  // namespace tutti::dp::internal
