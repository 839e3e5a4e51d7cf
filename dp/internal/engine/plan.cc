#include "tutti/dp/internal/engine/plan.h"

namespace tutti::dp::internal {

std::vector<Shard> plan_shards(const Plan& plan, std::optional<int64_t> rows,
                               const std::vector<c10::Device>& devices, int64_t micro_batch_rows) {
  if (plan.whole_on || !rows) {
    const size_t replica = plan.whole_on.value_or(0);
    return {{replica, devices[replica], 0, rows.value_or(1)}};
  }
  const auto sizes = plan.split.resolve(*rows, devices.size());
  std::vector<Shard> shards;
  int64_t begin = 0;
  for (size_t replica = 0; replica < devices.size(); ++replica) {
    if (sizes[replica] == 0) continue;
    const int64_t most = micro_batch_rows > 0 ? micro_batch_rows : sizes[replica];
    for (const int64_t piece : Split().resolve(sizes[replica], (sizes[replica] - 1) / most + 1)) {
      shards.push_back({replica, devices[replica], begin, piece});
      begin += piece;
    }
  }
  if (shards.empty()) shards.push_back({0, devices[0], 0, 0});
  return shards;
}

std::vector<size_t> active_replicas(const std::vector<Shard>& shards) {
  std::vector<size_t> replicas;
  for (const Shard& shard : shards) {
    if (replicas.empty() || replicas.back() != shard.replica) replicas.push_back(shard.replica);
  }
  return replicas;
}

}  // namespace tutti::dp::internal
