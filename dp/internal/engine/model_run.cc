#include "tutti/dp/internal/engine/model_run.h"

#include <algorithm>
#include <optional>

#include "tutti/dp/internal/engine/masters.h"
#include "tutti/dp/internal/engine/model_guard.h"
#include "tutti/dp/internal/replicas/buffer_journal.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/dp/internal/workers/rehearsal.h"

namespace tutti::dp::internal {
namespace {

int64_t buffer_versions_of(const Engine& engine) {
  return versions_of(engine.replicas().inventory(0).buffers.tensors);
}

}  // namespace

ModelRun::ModelRun(Engine& engine, const Sharing& sharing)
    : engine_(engine),
      sharing_(sharing),
      buffer_versions_(buffer_versions_of(engine)),
      uses_(sharing.shards.size()) {}

bool ModelRun::has_written_buffers() const {
  return buffer_versions_ != buffer_versions_of(engine_);
}

void ModelRun::run(ReplicaContext& context, const std::function<void()>& work) {
  const Inventory& inventory = engine_.replicas().inventory(context.replica);
  std::optional<ModelGuard> guard;
  if (sharing_.may_divide) guard.emplace(context, inventory);
  std::vector<StatisticsUse> repeated;
  std::optional<BatchNormScope> batch_norm;
  if (sharing_.is_divided) {
    batch_norm.emplace(context, engine_.options().batch_norm, inventory,
                       sharing_.shards[context.shard].fewest_rows(),
                       context.is_recomputation() ? repeated : uses_[context.shard]);
  }
  if (!guard && !sharing_.exits) return work();
  const auto flags = trainable_flags(inventory);
  work();
  check_flags(inventory, flags, guard.has_value());
  if (guard) guard->check();
}

void ModelRun::merge_buffers(const Ranks& ranks) {
  if (ranks.shards().are_fixed() && !ranks.is_alone() &&
      !std::ranges::all_of(uses_, std::ranges::empty)) {
    refuse_under_shards("the running statistics of InstanceNorm on several ranks",
                        "Turn off track_running_stats");
  }
  auto& replicas = engine_.replicas();
  const auto& shards = sharing_.shards;
  if (shards[0].replica != 0) replicas.keep_buffers_of(shards[0].replica);
  merge_statistics(replicas, shards, uses_);
}

void Guests::check_shards(Engine& guest) const {
  const int64_t shards = host_.options().shards;
  if (shards == 0 || (guest.options().shards == shards && can_admit(guest))) return;
  refuse_under_shards(c10::str("a call from a wrapper of ", shards, " shards to one of ",
                               guest.options().shards, " shards, or on other devices"),
                      "Give both the same placement, group and shards");
}

bool Guests::can_admit(Engine& guest) const {
  const auto& ours = host_.workers().devices();
  // A host with the whole batch leaves its guest free to split that.
  if (!may_divide()) return ours == guest.workers().devices();
  return std::ranges::mismatch(ours, guest.workers().devices()).in1 == ours.end();
}

ModelRun& Guests::admit(Engine& guest) {
  guest.check_caller();
  const std::lock_guard lock(mutex_);
  for (Guest& known : guests_) {
    if (known.engine.get() == &guest) return known.run;
  }
  auto held = guest.wait_for_turn();
  // These writes are not the function's.
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  guest.refresh(c10::GradMode::is_enabled() ? Check::kIfWorthIt : Check::kAlways);
  note_buffers(guest.replicas(), caller_);
  if (sharing_.exits)
    sharing_.exits->link(guest.replicas(), active_replicas(sharing_.shards), /*is_guest=*/true);
  guests_.push_back({guest.shared_from_this(), std::move(held), ModelRun(guest, sharing_)});
  return guests_.back().run;
}

std::vector<ModelRun*> Guests::runs() {
  std::vector<ModelRun*> all;
  for (Guest& guest : guests_) all.push_back(&guest.run);
  return all;
}

void note_buffers(const ReplicaSet& replicas, std::thread::id loop) {
  if (Rehearsal::current()) return;
  const Inventory& master = replicas.inventory(0);
  if (c10::GradMode::is_enabled() || std::ranges::count(master.training, true) > 0)
    BufferJournal::note(master.buffers.tensors, master.parameters.tensors, loop);
}

bool caller_has_shard() {
  const ReplicaContext* context = ReplicaContext::current();
  return context && context->guests && context->guests->may_divide();
}

void share_buffers_of_guests(const std::vector<ModelRun*>& own, Ranks& ranks,
                             const std::vector<int64_t>& rows) {
  if (ranks.is_alone()) return;
  std::vector<int> numbers;
  for (const ModelRun* run : own) {
    const Ranks& guest = run->engine().ranks();
    if (guest.has_group_of(ranks)) numbers.push_back(guest.wrapper());
  }
  const auto all = ranks.all_gather("the buffers of other wrappers", numbers);
  for (const auto& engine : Engine::with_group(ranks)) {
    const int number = engine->ranks().wrapper();
    const auto has = [&](const auto& list) { return std::ranges::count(list, number) > 0; };
    if (std::ranges::none_of(all, has)) continue;
    std::optional<Engine::Held> held;
    if (!has(numbers)) held = engine->wait_for_turn();
    auto used = rows;
    for (size_t rank = 0; rank < all.size(); ++rank) used[rank] = has(all[rank]) ? rows[rank] : 0;
    share_buffers(engine->replicas(), engine->ranks(), engine->options().batch_norm, used);
    engine->check_drift(engine->ranks(), {});
  }
}

}  // namespace tutti::dp::internal
