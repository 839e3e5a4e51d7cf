#pragma once

#include <optional>

#include "tutti/dp/internal/check/causes.h"
#include "tutti/dp/internal/engine/call_check.h"

namespace tutti::dp::internal {

// Tries a few rows of one call on the spares, within the memory that the call itself needs.
class Examination {
 public:
  // How the function's earlier examinations have ended.
  struct History {
    int passed = 0;
    int undecided = 0;
  };
  struct Result {
    // Whether the function could be compared.
    bool is_decided = false;
    std::optional<Finding> finding{};
  };

  Examination(const Subject& subject, const PlannedCall& call, History history);

  // Whether the call has rows enough, and room for them.
  bool is_possible() const { return most_rows(/*has_gradients=*/false) >= 2; }
  Result run() const;
  // Compares the gradients of the real master with those of another replica.
  std::optional<Finding> compare_members() const;

 private:
  // The shard's rows of the largest batch.
  Span lead_of(const Shard& shard) const { return shard.spans[leader_]; }
  Trial with_few_of_others() const;
  int64_t most_rows(bool has_gradients) const;
  Trial choose_rows(bool has_gradients) const;
  Trial second_trial() const;
  Trial at_real_cut(Trial trial) const;
  Result run(Trial trial) const;
  std::optional<Finding> result_joined_by_chance(const Outcome& whole) const;
  bool is_mistake(const Trial& trial, Observed::Kind kind, bool is_count) const;
  bool shows_at(Trial cut, Observed::Kind kind) const;
  bool master_is_like_spares(Trial trial) const;

  const Subject& subject_;
  const std::vector<Shard>& shards_;
  const History history_;
  const size_t leader_;
  // These are of the largest batch.
  const int64_t rows_;
  // The caller has chosen the cuts, maybe because some rows belong together.
  bool has_own_split_;
  // The rows that the master's device has at once.
  int64_t room_ = 0;
};

}  // namespace tutti::dp::internal
