#include "tutti/dp/sampler.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>

#include "tutti/dp/internal/lockstep/shards.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/base/seeds.h"

namespace tutti::dp {

Sampler::Sampler(int64_t items, const SamplerOptions& options, ProcessGroup group)
    : items_(items), options_(options), group_(std::move(group)) {
  base_internal::require(items >= 0, "dp::Sampler cannot take ", items, " items");
  base_internal::require(options.batch_size > 0,
                         "dp::SamplerOptions::batch_size must be positive, not ",
                         options.batch_size);
  std::ignore = internal::Shards(options.shards, group_.size(), "dp::SamplerOptions::shards");
}

std::vector<std::vector<int64_t>> Sampler::batches(int64_t epoch) const {
  std::vector<int64_t> order(items_);
  std::iota(order.begin(), order.end(), 0);
  // Not std::shuffle, whose order differs between standard libraries.
  const uint64_t key = base_internal::mix_seed(base_internal::mix_seed(options_.seed) +
                                               static_cast<uint64_t>(epoch));
  for (size_t left = order.size(); options_.shuffle && left > 1; --left) {
    std::swap(order[left - 1], order[base_internal::mix_seed(key + left) % left]);
  }
  std::vector<std::vector<int64_t>> batches;
  for (auto first = order.begin(); first != order.end();) {
    const auto last = first + std::min<int64_t>(options_.batch_size, order.end() - first);
    batches.push_back(rank_share({first, last}, group_, options_.shards));
    first = last;
  }
  return batches;
}

std::string Sampler::describe() const {
  return std::to_string(items_) + " items in batches of " + std::to_string(options_.batch_size) +
         (options_.shuffle ? ", shuffled with the seed " + std::to_string(options_.seed) : "");
}

std::vector<int64_t> rank_share(const std::vector<int64_t>& batch, const ProcessGroup& group,
                                const Split& split) {
  const auto sizes = split.resolve(static_cast<int64_t>(batch.size()), group.size());
  const auto first =
      batch.begin() + std::accumulate(sizes.begin(), sizes.begin() + group.rank(), int64_t{0});
  return {first, first + sizes[group.rank()]};
}

std::vector<int64_t> rank_share(const std::vector<int64_t>& batch, const ProcessGroup& group,
                                int64_t shards) {
  const internal::Shards dealer(shards, group.size(), "dp::rank_share's shards");
  return rank_share(batch, group, Split::sizes(dealer.deal(std::ssize(batch))));
}

}  // namespace tutti::dp
