#include "tutti/dp/internal/engine/plan.h"

#include <numeric>
#include <span>

#include "tutti/dp/internal/lockstep/ranks.h"
#include "tutti/dp/internal/workers/refusal.h"

namespace tutti::dp::internal {

std::vector<Shard> plan_shards(const Plan& plan, std::optional<int64_t> rows, ReplicaRange range,
                               const std::vector<c10::Device>& devices, int64_t micro_batch_rows) {
  if (plan.whole_on || !rows) {
    const size_t replica = plan.whole_on.value_or(0);
    if (range.first > 0 || rows == 0) return {};
    return {{replica, devices[replica], 0, rows.value_or(1)}};
  }
  const auto all = plan.split.resolve(*rows, range.all);
  if (range.first >= range.all) return {};
  const auto sizes = std::span(all).subspan(range.first, devices.size());
  std::vector<Shard> shards;
  int64_t begin = std::accumulate(all.data(), sizes.data(), int64_t{0});
  for (size_t replica = 0; replica < devices.size(); ++replica) {
    if (sizes[replica] == 0) continue;
    const int64_t most = micro_batch_rows > 0 ? micro_batch_rows : sizes[replica];
    for (const int64_t piece : Split().resolve(sizes[replica], (sizes[replica] - 1) / most + 1)) {
      shards.push_back({replica, devices[replica], begin, piece});
      begin += piece;
    }
  }
  return shards;
}

void keep_to_own_shards(std::vector<Shard>& shards, const Plan& plan, std::optional<int64_t> rows,
                        size_t replicas, const Ranks& ranks) {
  if (!rows && ranks.rank() > 0) shards.clear();
  if (!rows || ranks.is_alone()) return;
  if (plan.split.resolve(*rows, replicas) == Split().resolve(*rows, replicas)) return;
  refuse_under_shards("a dp::Split of each rank's own rows",
                      "Leave the split out, or set Options::same_batch_on_all_ranks");
}

std::vector<size_t> active_replicas(const std::vector<Shard>& shards) {
  std::vector<size_t> replicas;
  for (const Shard& shard : shards) {
    if (replicas.empty() || replicas.back() != shard.replica) replicas.push_back(shard.replica);
  }
  return replicas;
}

}  // namespace tutti::dp::internal
