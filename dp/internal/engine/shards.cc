#include "tutti/dp/internal/engine/shards.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <stdexcept>

#include "tutti/dp/internal/engine/model_run.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

// Each has a thread.
constexpr int64_t kMostShards = 1024;

struct Samplers {
  // Until a sampler deals shards, no call needs the lock.
  std::atomic<bool> any = false;
  std::mutex mutex;
  std::vector<std::weak_ptr<const int64_t>> shards;
};

Samplers& samplers() {
  static Samplers all;
  return all;
}

}  // namespace

void check_shard_count(int64_t shards, const char* option) {
  base_internal::require(shards >= 0 && shards <= kMostShards, option, " must be from 0 to ",
                         kMostShards, ", not ", shards);
}

void check_shard_options(const Options& options) {
  check_shard_count(options.shards, "dp::Options::shards");
  if (options.shards == 0) return;
  const auto rule_out = [](bool is_set, const char* other) {
    base_internal::require(!is_set, "dp::Options::shards cannot keep the same bits with ", other,
                           "; unset one of the two");
  };
  rule_out(options.shard_gradients, "Options::shard_gradients");
  rule_out(options.same_batch_on_all_ranks, "Options::same_batch_on_all_ranks");
  rule_out(options.batch_norm == BatchNorm::kPerShard && options.group.size() > 1,
           "BatchNorm::kPerShard on several ranks");
}

std::vector<int64_t> deal_rows(int64_t rows, int64_t shards, int ranks) {
  const auto sizes = Split().resolve(rows, shards);
  std::vector<int64_t> dealt;
  for (int rank = 0; rank < ranks; ++rank) {
    const ShardRange own = shards_of_rank(shards, rank, ranks);
    dealt.push_back(
        std::accumulate(sizes.begin() + own.begin, sizes.begin() + own.end, int64_t{0}));
  }
  return dealt;
}

device::Placement replica_for_each_shard(const device::Placement& placement,
                                         const Options& options) {
  if (options.shards == 0 || placement.devices.empty()) return placement;
  base_internal::require(
      placement.moves,
      "dp::Options::shards needs a placement that names its devices, such as 'cpu'");
  const ShardRange own = shards_of_rank(options.shards, options.group.rank(), options.group.size());
  const auto count = static_cast<size_t>(std::max<int64_t>(own.end - own.begin, 1));
  const size_t used = std::min(count, placement.devices.size());
  auto spread = placement;
  spread.devices.clear();
  for (size_t shard = 0; shard < count; ++shard)
    spread.devices.push_back(placement.devices[shard * used / count]);
  return spread;
}

std::shared_ptr<const void> note_sampler(int64_t shards) {
  if (shards == 0) return nullptr;
  auto note = std::make_shared<const int64_t>(shards);
  const std::lock_guard lock(samplers().mutex);
  std::erase_if(samplers().shards, [](const auto& each) { return each.expired(); });
  samplers().shards.push_back(note);
  samplers().any = true;
  return note;
}

void check_samplers(int64_t shards) {
  if (!samplers().any) return;
  const std::lock_guard lock(samplers().mutex);
  int64_t other = 0;
  for (const auto& each : samplers().shards) {
    const auto dealt = each.lock();
    if (dealt && *dealt == shards) return;
    if (dealt) other = *dealt;
  }
  if (other == 0) return;
  throw std::logic_error(c10::str("SamplerOptions::shards is ", other, ", but Options::shards is ",
                                  shards, ". Give the sampler and the wrapper the same number"));
}

void check_dealt(const std::vector<int64_t>& rows, int64_t shards) {
  const auto expected = deal_rows(std::accumulate(rows.begin(), rows.end(), int64_t{0}), shards,
                                  static_cast<int>(rows.size()));
  const auto [found, wanted] = std::ranges::mismatch(rows, expected);
  if (found == rows.end()) return;
  throw std::logic_error(c10::str("Options::shards is ", shards, ", so rank ", found - rows.begin(),
                                  " must pass ", *wanted, " rows of this batch, but it passed ",
                                  *found,
                                  ". Set SamplerOptions::shards, which is 0 by default, to ",
                                  shards, ", or pass that number to dp::rank_share"));
}

void check_split_keeps_bits(const Split& split, int64_t rows, size_t replicas) {
  if (split.resolve(rows, replicas) == Split().resolve(rows, replicas)) return;
  refuse_under_shards("a dp::Split on several ranks", "Leave the split out");
}

void check_arguments_keep_bits(const std::vector<Argument>& arguments) {
  for (const auto& [path, tensor, axis] : arguments) {
    if (!tensor.requires_grad() || (axis && tensor.is_leaf())) continue;
    refuse_under_shards(
        c10::str("the gradient of ", path, " on several ranks"),
        "Make what it trains a parameter of the model, and compute it inside the function");
  }
}

void check_statistics_keep_bits(const ModelRun& model) {
  if (!model.has_statistics_to_merge()) return;
  refuse_under_shards("the running statistics of InstanceNorm on several ranks",
                      "Turn off track_running_stats");
}

void check_outside_keeps_bits(const std::vector<OutsideGradient>& outside) {
  if (std::ranges::none_of(outside, &OutsideGradient::is_captured)) return;
  refuse_under_shards("gradients for another wrapper or a captured tensor on several ranks",
                      "Register both networks in one module, or freeze the other");
}

void refuse_callers_backward() {
  refuse_under_shards("a backward pass through forward() or apply()",
                      "Train with DataParallel::backward");
}

}  // namespace tutti::dp::internal
