#pragma once

#include <cstdint>
#include <vector>

namespace tutti::dp::internal {

struct ShardRange {
  int64_t begin;
  int64_t end;
  auto operator<=>(const ShardRange&) const = default;
};

// Options::shards for a job: which rank runs which shards, and so gets which rows. The sampler
// deals by it, and the wrapper checks and adds up by it.
class Shards {
 public:
  // None are fixed.
  Shards() = default;
  // Throws std::invalid_argument, which names `option`, unless `count` is in range.
  Shards(int64_t count, int ranks, const char* option);

  // Otherwise each replica's rows are a shard, and sums may be made in any order that repeats.
  bool are_fixed() const { return count_ > 0; }
  int64_t count() const { return count_; }

  // Consecutive shards, as evenly as possible. The last ranks may get none.
  ShardRange of_rank(int rank) const;

  // Each rank's rows of a batch.
  std::vector<int64_t> deal(int64_t rows) const;
  // Throws std::logic_error unless the ranks' `rows` are whole shards of their total.
  void check_dealt(const std::vector<int64_t>& rows) const;

 private:
  int64_t count_ = 0;
  int ranks_ = 1;
};

}  // namespace tutti::dp::internal
