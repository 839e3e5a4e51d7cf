#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::dp {

// How a batch's rows are divided among the replicas. Shards are always consecutive rows, in order.
class Split {
 public:
  // Sizes that differ by at most one row, the larger ones first.
  Split() = default;

  // One size for each replica; they must add up to the batch size. A replica with none is idle.
  static Split sizes(std::vector<int64_t> rows);

  // One cost for each row, such as its length. The costliest shard is made as cheap as possible.
  static Split by_cost(std::vector<double> costs);

  // Each replica's rows. Throws std::invalid_argument if this split does not fit the numbers, or
  // has a negative or non-finite entry.
  std::vector<int64_t> resolve(int64_t rows, size_t replicas) const;

  bool is_even() const { return kind_ == Kind::kEven; }

 private:
  enum class Kind { kEven, kSizes, kCosts };

  Kind kind_ = Kind::kEven;
  std::vector<int64_t> sizes_;
  std::vector<double> costs_;
};

}  // namespace tutti::dp
