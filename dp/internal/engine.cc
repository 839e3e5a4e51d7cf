#include "tutti/dp/internal/engine.h"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <stdexcept>
#include <utility>

#include "tutti/dp/apply/internal/job.h"
#include "tutti/dp/internal/batch_norm.h"
#include "tutti/dp/internal/ranks.h"

namespace tutti::dp::internal {
namespace {

thread_local const Engine* running_engine = nullptr;

Options checked(const Options& options) {
  const auto require = [](bool holds, const char* name, const char* rule, int64_t value) {
    if (!holds)
      throw std::invalid_argument(
          c10::str("dp::Options::", name, " must be ", rule, ", not ", value));
  };
  require(options.micro_batch_rows >= 0, "micro_batch_rows", "zero or more",
          options.micro_batch_rows);
  require(options.bucket_bytes > 0, "bucket_bytes", "positive", options.bucket_bytes);
  require(options.nccl_timeout.count() > 0, "nccl_timeout", "positive",
          options.nccl_timeout.count());
  return options;
}

}  // namespace

Engine::Engine(const ModuleFactory& factory, const device::Placement& placement,
               const Options& options)
    : options_(checked(options)),
      replicas_(factory, local_share(placement, options.group), options.bucket_bytes,
                options.nccl_timeout),
      workers_(replicas_.placement()) {
  if (options.group.size() == 1) return;
  check_ranks_match(replicas_, options);
  peers_ = std::make_unique<Peers>(options.group, replicas_.master_device());
  broadcast_from(0, *peers_, replicas_.parameters(0), options.bucket_bytes);
  broadcast_from(0, *peers_, replicas_.inventory(0).buffers.tensors, options.bucket_bytes);
}

Engine::~Engine() = default;

std::unique_lock<std::mutex> Engine::lock() {
  if (running_engine == this)
    throw std::logic_error("a replica cannot call the DataParallel that it runs in");
  return std::unique_lock(mutex_);
}

void Engine::deal(const Plan& plan, Scatterer& inputs) {
  const auto rows = inputs.rows();
  const auto& devices = replicas_.placement().devices;
  // With nothing to split, one replica does the work once.
  if (plan.whole_on || !rows) {
    const size_t replica = plan.whole_on.value_or(0);
    return inputs.cut({{replica, devices[replica], 0, rows.value_or(1)}},
                      replicas_.placement().moves);
  }
  const auto sizes = plan.split.resolve(*rows, devices.size());
  std::vector<Shard> shards;
  int64_t begin = 0;
  for (size_t replica = 0; replica < devices.size(); ++replica) {
    if (sizes[replica] == 0) continue;
    const int64_t most = options_.micro_batch_rows > 0 ? options_.micro_batch_rows : sizes[replica];
    for (const int64_t piece : Split().resolve(sizes[replica], (sizes[replica] - 1) / most + 1)) {
      shards.push_back({replica, devices[replica], begin, piece});
      begin += piece;
    }
  }
  if (shards.empty()) shards.push_back({0, devices[0], 0, 0});
  inputs.cut(std::move(shards), replicas_.placement().moves);
}

void Engine::run(const Scatterer& inputs, RendezvousOptions collectives,
                 const std::function<void(size_t)>& shard) {
  const auto& shards = inputs.shards();
  const bool divided = shards.size() > 1 || collectives.peers != nullptr;
  std::vector<std::vector<StatisticsUse>> uses(shards.size());
  const auto run_shards_of = [&](size_t replica) {
    for (size_t i = 0; i < shards.size(); ++i) {
      if (shards[i].replica != replica) continue;
      std::optional<BatchNormScope> batch_norm;
      if (divided)
        batch_norm.emplace(options_.batch_norm, replicas_.inventory(replica), shards[i].rows,
                           uses[i]);
      shard(i);
    }
  };

  Job job{
      .replicas = {}, .body = {}, .rank = options_.group.rank(), .ranks = options_.group.size()};
  for (const auto& each : shards) {
    if (job.replicas.empty() || job.replicas.back() != each.replica)
      job.replicas.push_back(each.replica);
  }
  job.collectives = collectives;
  job.collectives.micro_batches = shards.size() > job.replicas.size();
  job.body = [&](size_t replica) {
    const auto leave = c10::make_scope_exit(
        [outer = std::exchange(running_engine, this)] { running_engine = outer; });
    run_shards_of(replica);
  };
  run_job(workers_, job);

  inputs.check_shared_unchanged();
  if (shards[0].replica != 0) replicas_.keep_buffers_of(shards[0].replica);
  merge_statistics(replicas_, shards, uses);
}

Results Engine::empty_results(const Scatterer& inputs) const {
  Results results;
  for (const auto& shard : inputs.shards()) results.origins.push_back({shard.replica, shard.rows});
  results.values.resize(results.origins.size());
  results.options = {.keep_on_host = true, .pad_value = options_.pad_value};
  if (replicas_.placement().moves) results.options.device = replicas_.master_device();
  return results;
}

Results Engine::apply(const Plan& plan, Scatterer& inputs, const ShardFunction& function) {
  const auto held = lock();
  deal(plan, inputs);
  replicas_.unlink();
  replicas_.refresh();
  has_graphs_ = has_graphs_ || c10::GradMode::is_enabled();
  if (has_graphs_ || !c10::InferenceMode::is_enabled()) replicas_.link();

  auto results = empty_results(inputs);
  run(inputs, {}, [&](size_t shard) {
    ShardReader reader(inputs, shard);
    results.values[shard] = function(reader);
  });
  return results;
}

void Engine::relink() {
  if (has_graphs_) replicas_.link();
}

void Engine::for_each_replica(const std::function<void(size_t)>& change) {
  const auto held = lock();
  const auto leave = c10::make_scope_exit(
      [outer = std::exchange(running_engine, this)] { running_engine = outer; });
  replicas_.unlink();
  replicas_.for_each(change);
  relink();
}

}  // namespace tutti::dp::internal
