#include "tutti/dp/internal/engine/engine.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/engine/call_check.h"
#include "tutti/dp/internal/engine/masters.h"
#include "tutti/dp/internal/engine/mistakes.h"
#include "tutti/dp/internal/gradients/bucket_round.h"
#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/workers/rehearsal.h"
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
  base_internal::require(
      options.shards == 0 || options.batch_norm != BatchNorm::kPerShard ||
          options.group.size() == 1,
      "dp::Options::shards cannot keep the same bits with BatchNorm::kPerShard on several ranks; "
      "unset one of the two");
}

// `placement` with one replica for each of the shards `own`, and at least one.
device::Placement replica_for_each(ShardRange own, const device::Placement& placement) {
  if (placement.devices.empty()) return placement;
  base_internal::require(
      placement.moves,
      "dp::Options::shards needs a placement that names its devices, such as 'cpu'");
  const auto count = static_cast<size_t>(std::max<int64_t>(own.end - own.begin, 1));
  const size_t used = std::min(count, placement.devices.size());
  auto spread = placement;
  spread.devices.clear();
  for (size_t shard = 0; shard < count; ++shard)
    spread.devices.push_back(placement.devices[shard * used / count]);
  return spread;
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
               const Options& options, const Shards& shards)
    : options_(options),
      replicas_(factory,
                shards.are_fixed()
                    ? replica_for_each(shards.of_rank(options.group.rank()), placement)
                    : placement,
                options.bucket_bytes),
      workers_(replicas_.placement().devices,
               shards.are_fixed() ? std::optional(Turns{shards.of_rank(options.group.rank()).begin,
                                                        placement.devices})
                                  : std::nullopt),
      this_process_({}, replicas_.master_device(),
                    {shards.are_fixed() ? std::ssize(workers_.devices()) : 0, 1, "its shards"}) {
  Control* control = control_of(options.group);
  const auto held = control ? control->hold() : std::unique_lock<std::recursive_mutex>();
  check_ranks_match(replicas_, options);
  ranks_ = std::make_unique<Ranks>(options.group, replicas_.master_device(), shards);
  broadcast_from(0, *ranks_, replicas_.parameters(0), options.bucket_bytes);
  broadcast_from(0, *ranks_, replicas_.inventory(0).buffers.tensors, options.bucket_bytes);
  std::vector<ReplicaSet::Use> received;
  for (const auto& parameter : replicas_.parameters(0)) received.push_back({parameter, 0});
  if (control) replicas_.note_changes(received);
  const auto sizes = ranks_->all_gather(
      "the count of replicas",
      std::vector<size_t>{replicas_.size(), options.micro_batch_rows > 0 ? 1U : 0U});
  for (int rank = 0; rank < ranks_->size(); ++rank) {
    if (rank == ranks_->rank()) range_.first = range_.all;
    range_.all += sizes[rank][0];
    has_micro_batches_ = has_micro_batches_ || sizes[rank][1] > 0;
  }
  // A rank without a shard has a replica all the same.
  if (shards.are_fixed()) range_.all = shards.count();
  publish_parameters();
}

Engine::~Engine() = default;

std::shared_ptr<Engine> Engine::make(const ModuleFactory& factory,
                                     const device::Placement& placement, const Options& options) {
  const Shards shards(options.shards, options.group.size(), "dp::Options::shards");
  check_options(options);
  // The factory draws the first weights.
  const auto limit = shards.are_fixed() ? base_internal::keep_to_one_thread() : nullptr;
  std::shared_ptr<Engine> engine(
      new Engine(factory, local_share(placement, options.group), options, shards));
  if (limit) engine->thread_limits_.insert(limit);
  if (!engine->ranks_->is_alone()) {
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

std::vector<std::shared_ptr<Engine>> Engine::with_group(const Ranks& ranks) {
  auto engines = with_group();
  std::erase_if(engines, [&](const auto& each) { return !each->ranks_->has_group_of(ranks); });
  return engines;
}

std::vector<Term> Engine::parameters_with_group(const Ranks& ranks) {
  std::vector<Term> parameters;
  for (const auto& engine : with_group(ranks)) {
    const std::lock_guard lock(registry().mutex);
    const auto& [names, tensors] = engine->published_;
    const auto owner = "' of wrapper " + std::to_string(engine->ranks_->wrapper());
    for (size_t i = 0; i < names.size(); ++i)
      parameters.push_back({"'" + names[i] + owner, tensors[i]});
  }
  return parameters;
}

void Engine::publish_parameters() {
  const auto& now = replicas_.inventory(0).parameters;
  const auto same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
  if (ranks_->is_alone() || std::ranges::equal(now.tensors, published_.tensors, same)) return;
  const std::lock_guard lock(registry().mutex);
  published_ = now;
}

ReplicaRange Engine::range(const Ranks& ranks) const {
  return options_.same_batch_on_all_ranks && !ranks.is_alone()
             ? range_
             : ReplicaRange{.all = replicas_.size()};
}

bool Engine::may_divide(const Ranks& ranks) const {
  return replicas_.size() > 1 || options_.micro_batch_rows > 0 || !ranks.is_alone() ||
         ranks.shards().are_fixed();
}

void Engine::set_check(std::unique_ptr<CallCheck> check) { check_ = std::move(check); }

void Engine::check_trains_alone() {
  // Another wrapper's replicas may all come here in their backward passes.
  const std::atomic_ref is_checked(may_train_alone_);
  if (is_checked || Rehearsal::current()) return;
  check_may_train_alone(options_);
  is_checked = true;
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

Engine::Held Engine::lock(const Ranks& ranks) {
  check_caller();
  // The thread that rehearses may hold this wrapper, and would never let go.
  if (Rehearsal* rehearsal = Rehearsal::current();
      rehearsal && ReplicaContext::current() && &rehearsal->stand_in(*this) != this)
    throw std::logic_error("the function may call only forward() or apply() on a DataParallel");
  if (Tape::current()) {
    throw std::logic_error(
        "dp::checkpoint cannot repeat a call of a DataParallel. Put the checkpoint inside the "
        "model, or inside the function that the replicas run");
  }
  // The group comes first, since its holder may need this wrapper as a guest.
  auto group = ranks.hold();
  Held held = wait_for_turn();
  held.group = std::move(group);
  // The threads of an operator decide its rounding, also in the caller's optimizer.
  if (options_.shards > 0 && !ReplicaContext::current())
    thread_limits_.insert(base_internal::keep_to_one_thread());
  return held;
}

void Engine::check_drift(const Ranks& ranks, std::vector<Term> others) {
  if (ranks.is_alone() || !drift_.is_due()) return;
  const auto& [names, parameters] = replicas_.inventory(0).parameters;
  for (size_t i = 0; i < names.size(); ++i)
    others.push_back({"the parameter '" + names[i] + "'", parameters[i]});
  drift_.run(ranks, others);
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
  return gradients_travel(replicas_, *ranks_) ? owners : Owners();
}

void Engine::refresh(Check check) {
  // The self-check disturbs the results of the operators that it sees.
  std::optional<at::DisableRecordFunctionGuard> unseen;
  if (Rehearsal::current()) unseen.emplace();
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
  const auto run = [&] { replicas_.for_each(change); };
  check_ ? check_->for_each_replica(change, run) : run();
  publish_parameters();
}

}  // namespace tutti::dp::internal
