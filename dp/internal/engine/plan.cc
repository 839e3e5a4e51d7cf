#include "tutti/dp/internal/engine/plan.h"

#include <algorithm>
#include <numeric>

#include "tutti/dp/internal/lockstep/ranks.h"
#include "tutti/dp/internal/workers/refusal.h"

namespace tutti::dp::internal {
namespace {

// Each replica reads every weight and makes a whole gradient, which takes as long as using the
// weight about a hundred times.
constexpr double kUsesForReplica = 512;
// Waking a replica and joining its results take as long as about a million multiplications.
constexpr double kWorkForReplica = 1 << 23;

// About how often the model uses each weight: once for each row, token, frame or pixel. An axis, or
// a whole row, is taken for features if the first layer has as many inputs. If none is, the result
// is too high, and the batch is divided.
double uses_of_weights(const std::vector<Argument>& arguments,
                       const std::vector<at::Tensor>& parameters) {
  const auto first =
      std::ranges::find_if(parameters, [](const at::Tensor& each) { return each.dim() > 1; });
  const int64_t features = first == parameters.end() ? 0 : first->size(1);
  int64_t vectors = 0, values = 0;
  for (const Argument& each : arguments) {
    if (!each.axis || each.tensor.is_nested()) continue;
    const auto sizes = each.tensor.sizes();
    values = std::max(values, each.tensor.numel());
    const int64_t rows = each.tensor.size(*each.axis);
    if (features > 0 && each.tensor.is_floating_point() &&
        (std::ranges::count(sizes, features) > (rows == features ? 1 : 0) ||
         each.tensor.numel() == rows * features))
      vectors = std::max(vectors, each.tensor.numel() / features);
  }
  return static_cast<double>(vectors > 0 ? vectors : values);
}

}  // namespace

size_t worthwhile_replicas(const Scatterer& inputs, const std::vector<at::Tensor>& parameters,
                           size_t replicas) {
  double weights = 0;
  for (const at::Tensor& each : parameters) weights += static_cast<double>(each.numel());
  // Nothing tells how much work such a call is.
  if (weights == 0 || inputs.has_items()) return replicas;
  const double uses = uses_of_weights(inputs.arguments(), parameters);
  return static_cast<size_t>(
      std::clamp(std::min(uses / kUsesForReplica, uses * weights / kWorkForReplica), 1.0,
                 static_cast<double>(replicas)));
}

std::vector<Shard> plan_shards(const Plan& plan, const Scatterer& inputs, ReplicaRange range,
                               const std::vector<c10::Device>& devices, int64_t micro_batch_rows) {
  const std::vector<int64_t> rows = inputs.rows();
  if (plan.whole_on || rows.empty()) {
    const size_t replica = plan.whole_on.value_or(0);
    const Shard whole = inputs.whole(replica, devices[replica]);
    return range.first > 0 || whole.all_rows() == 0 ? std::vector<Shard>() : std::vector{whole};
  }
  // By batch, and then by replica.
  std::vector<std::vector<int64_t>> sizes = {plan.split.resolve(rows[0], range.all)};
  if (range.first >= range.all) return {};
  for (size_t batch = 1; batch < rows.size(); ++batch) {
    const Split split = plan.further_splits.empty() ? Split() : plan.further_splits[batch - 1];
    sizes.push_back(split.resolve(rows[batch], range.all));
  }
  std::vector<int64_t> begins;
  for (const auto& all : sizes)
    begins.push_back(std::accumulate(all.data(), all.data() + range.first, int64_t{0}));

  std::vector<Shard> shards;
  for (size_t replica = 0; replica < std::min(devices.size(), range.all - range.first); ++replica) {
    int64_t longest = 0;
    for (const auto& all : sizes) longest = std::max(longest, all[range.first + replica]);
    if (longest == 0) continue;
    const size_t count = micro_batch_rows > 0 ? (longest - 1) / micro_batch_rows + 1 : 1;
    const size_t first = shards.size();
    shards.resize(first + count, {replica, devices[replica], {}});
    for (size_t batch = 0; batch < sizes.size(); ++batch) {
      const auto pieces = Split().resolve(sizes[batch][range.first + replica], count);
      for (size_t i = 0; i < count; begins[batch] += pieces[i++])
        shards[first + i].spans.push_back({begins[batch], pieces[i]});
    }
  }
  return shards;
}

void keep_to_own_shards(std::vector<Shard>& shards, const Plan& plan,
                        const std::vector<int64_t>& rows, size_t replicas, const Ranks& ranks) {
  if (rows.empty() && ranks.rank() > 0) shards.clear();
  if (rows.empty() || ranks.is_alone()) return;
  if (plan.split.resolve(rows[0], replicas) == Split().resolve(rows[0], replicas)) return;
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
