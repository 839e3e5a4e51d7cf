#include "tutti/dp/internal/optimizer/rank_options.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <stdexcept>
#include <tuple>

#include "tutti/dp/internal/optimizer/fields.h"
#include "tutti/dp/internal/optimizer/options.h"

namespace tutti::dp::internal {
namespace {

// By the index of their group: the options, whether this rank updates a tensor with them, and
// whether they were changed through shards().
Fields list_options(const std::vector<GroupLink>& links) {
  Fields all;
  for (const auto& link : links) {
    const auto uses = [&](auto* optimizer) {
      return !optimizer->param_groups().at(link.index).params().empty();
    };
    all.try_emplace(std::to_string(link.index),
                    std::tuple(describe_options(link.seen.options()),
                               std::ranges::any_of(link.optimizers, uses), link.pulled));
  }
  return all;
}

// Positive, and almost surely another number for other options.
int64_t digest_of(const std::vector<GroupLink>& links) {
  std::string all;
  for (const auto& link : links) all += describe_options(link.seen.options()) + "\n";
  return static_cast<int64_t>(std::hash<std::string>()(all) >> 2U) + 1;
}

void check_same_options(const std::vector<GroupLink>& links, const Ranks& ranks) {
  const auto all =
      ranks.all_gather("the options of a ShardedOptimizer", to_bytes(list_options(links)));
  std::map<std::string, std::vector<std::tuple<size_t, std::string, bool>>> groups;
  std::set<std::string> pulled;
  for (size_t rank = 0; rank < all.size(); ++rank) {
    for (const auto& [index, value] : from_bytes(all[rank])) {
      const auto& items = value.toTupleRef().elements();
      groups[index].emplace_back(rank, items[0].toStringRef(), items[1].toBool());
      if (items[2].toBool()) pulled.insert(index);
    }
  }
  for (auto& [index, ranks] : groups) {
    // A change through shards() need not reach a rank that has none of the group's tensors.
    if (pulled.contains(index))
      std::erase_if(ranks, [](const auto& each) { return !std::get<bool>(each); });
    for (const auto& [rank, text, used] : ranks) {
      const auto& [first_rank, first_text, first_used] = ranks[0];
      if (text == first_text) continue;
      throw std::runtime_error(c10::str(
          "the options of dp::ShardedOptimizer's group ", index, " differ between rank ",
          first_rank, " (", first_text, ") and rank ", rank, " (", text,
          "). Step the scheduler, or change the options, on every rank and with the same values"));
    }
  }
}

}  // namespace

void begin_with_same_options(Ranks& ranks, const std::string& call,
                             const std::vector<GroupLink>& links,
                             const std::exception_ptr& failure) {
  const auto digests = ranks.begin(call, ranks.is_alone() ? 1 : digest_of(links), failure);
  if (std::ranges::adjacent_find(digests, std::not_equal_to()) != digests.end())
    check_same_options(links, ranks);
}

}  // namespace tutti::dp::internal
