#include "tutti/dp/internal/engine/run.h"

#include <algorithm>

#include "tutti/dp/internal/engine/model_run.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {

std::vector<int64_t> Run::begin(const std::string& what, const std::vector<Shard>& shards,
                                const std::exception_ptr& failure) {
  int64_t rows = 0;
  for (const Shard& shard : shards) rows += std::max<int64_t>(shard.all_rows(), 1);
  auto all = ranks_.begin(what, rows, failure);
  if (ranks_.shards().are_fixed())
    seed_.replace(ranks_.all_gather("the seed of the call", std::vector{CallSeed::peek()})[0][0]);
  return all;
}

RendezvousOptions Run::meetings(const std::vector<Shard>& shards, Ranks& ranks) {
  RendezvousOptions options{.own_backward = true, .ranks = &ranks};
  if (caller_has_shard()) {
    options.obstacle =
        "a DataParallel does not have inside another's call, unless both have the same placement";
  } else if (shards.size() > active_replicas(shards).size()) {
    options.obstacle =
        "micro-batches prevent. Unset Options::micro_batch_rows, or for BatchNorm set "
        "Options::batch_norm to dp::BatchNorm::kPerShard";
  }
  return options;
}

void Run::on_shards(const std::vector<Shard>& shards, const RendezvousOptions& meetings,
                    const std::function<void(ReplicaContext&)>& work) {
  if (shards.empty()) return;
  const auto run_own_shards = [&](ReplicaContext& context) {
    for (context.shard = 0; context.shard < shards.size(); ++context.shard) {
      if (shards[context.shard].replica != context.replica) continue;
      context.rows = shards[context.shard].fewest_rows();
      work(context);
    }
  };
  engine_.workers().run({.replicas = active_replicas(shards),
                         .body = run_own_shards,
                         .collectives = meetings,
                         .rank = engine_.ranks().rank(),
                         .ranks = engine_.ranks().size(),
                         .seed = &seed_});
}

Run::News Run::end(const std::exception_ptr& failure, News own, Reduction* reduction) try {
  constexpr int64_t kHadGuests = 1;
  constexpr int64_t kHasOutsideGradients = 2;
  constexpr int64_t kDrewSeed = 4;
  const auto flush = [&] {
    if (reduction) reduction->flush();
  };
  // The other ranks' devices may be waiting for these buckets, so they leave before this host
  // waits.
  const auto late_failure = ranks_.is_committed() ? base_internal::attempt(flush) : nullptr;
  const int64_t flags = ranks_.end(failure ? failure : late_failure,
                                   (own.had_guests ? kHadGuests : 0) |
                                       (own.has_outside_gradients ? kHasOutsideGradients : 0) |
                                       (seed_.is_drawn() ? kDrewSeed : 0),
                                   flush);
  flush();
  // The ranks' next batches are the same only if their generators are.
  if ((flags & kDrewSeed) != 0) seed_.get();
  return {(flags & kHadGuests) != 0, (flags & kHasOutsideGradients) != 0};
} catch (...) {
  if (reduction) reduction->abandon();
  throw;
}

Flow flow_of(Engine& engine, Ranks& ranks, const std::vector<Shard>& shards,
             std::vector<at::Tensor> parameters, Owners owners) {
  Flow flow{engine.replicas(), ranks, std::move(parameters), std::move(owners),
            std::vector<size_t>(engine.replicas().size())};
  const bool is_piecemeal = Reduction::is_piecemeal(flow) && engine.has_micro_batches();
  for (const Shard& shard : shards) {
    size_t& passes = flow.passes[shard.replica];
    passes = is_piecemeal ? passes + 1 : 1;
  }
  if (!is_piecemeal) return flow;
  const std::vector own = {std::ranges::max(flow.passes)};
  for (const auto& other : ranks.all_gather("the count of micro-batches", own))
    flow.most_passes = std::max(flow.most_passes, other[0]);
  return flow;
}

std::vector<at::Tensor> trainable_parameters(const ReplicaSet& replicas) {
  auto parameters = replicas.parameters(0);
  for (auto& parameter : parameters) {
    if (!parameter.requires_grad()) parameter.reset();
  }
  return parameters;
}

}  // namespace tutti::dp::internal
