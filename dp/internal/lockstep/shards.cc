#include "tutti/dp/internal/lockstep/shards.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

// Each has a thread.
constexpr int64_t kMostShards = 1024;

// Where `part` begins if `total` is divided as a default dp::Split does.
int64_t start_of_part(int64_t part, int64_t parts, int64_t total) {
  return part * (total / parts) + std::min(part, total % parts);
}

}  // namespace

Shards::Shards(int64_t count, int ranks, const char* option) : count_(count), ranks_(ranks) {
  base_internal::require(count >= 0 && count <= kMostShards, option, " must be from 0 to ",
                         kMostShards, ", not ", count);
}

ShardRange Shards::of_rank(int rank) const {
  return {start_of_part(rank, ranks_, count_), start_of_part(rank + 1, ranks_, count_)};
}

std::vector<int64_t> Shards::deal(int64_t rows) const {
  const int64_t parts = are_fixed() ? count_ : ranks_;
  const auto first_row = [&](int rank) {
    return start_of_part(start_of_part(rank, ranks_, parts), parts, rows);
  };
  std::vector<int64_t> dealt;
  for (int rank = 0; rank < ranks_; ++rank) dealt.push_back(first_row(rank + 1) - first_row(rank));
  return dealt;
}

void Shards::check_dealt(const std::vector<int64_t>& rows) const {
  if (!are_fixed()) return;
  const auto expected = deal(std::accumulate(rows.begin(), rows.end(), int64_t{0}));
  const auto [found, wanted] = std::ranges::mismatch(rows, expected);
  if (found == rows.end()) return;
  throw std::logic_error(c10::str("Options::shards is ", count_, ", so rank ", found - rows.begin(),
                                  " must pass ", *wanted, " rows of this batch, but it passed ",
                                  *found,
                                  ". Set SamplerOptions::shards, which is 0 by default, to ",
                                  count_, ", or pass that number to dp::rank_share"));
}

}  // namespace tutti::dp::internal
