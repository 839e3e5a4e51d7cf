#pragma once

#include <optional>
#include <vector>

#include "tutti/dp/internal/check/causes.h"
#include "tutti/dp/internal/engine/call_check.h"

namespace tutti::dp::internal {

// Finds a member in which the master differs from the other replicas, which no trial on spares can
// show. After a real call, a spare repeats the master's shard, with the same random numbers and
// results of collectives. Only if it gets another answer there, but the same for another replica's
// shard, are real replicas asked.
class Replay {
 public:
  // Before the call, which must have shards for the first two replicas.
  Replay(const Subject& subject, const std::vector<Shard>& shards);

  MeetingLog& log() { return log_; }

  // After the replicas have stopped. With a finding, the master has its old buffers again.
  std::optional<Finding> judge(const std::vector<Flattened>& results, CallSeed& seed);

 private:
  Outcome repeat(size_t shard, size_t replica, bool on_spares) const;

  const Subject subject_;
  const std::vector<Shard>& shards_;
  std::vector<at::Tensor> buffers_;
  MeetingLog log_;
  uint64_t seed_ = 0;
  Bench::Trainable trainable_ = Bench::Trainable::kNone;
};

}  // namespace tutti::dp::internal
