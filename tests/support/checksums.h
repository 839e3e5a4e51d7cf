#pragma once

#include <cstdint>
#include <string>

#include "tutti/device/policy.h"
#include "tutti/dp/collective/process_group.h"

namespace tutti::testing {

// A float32 training run of stock layers and a stock optimizer under Options::shards.
struct ShardedRun {
  int64_t shards = 8;
  int64_t batch_size = 22;
  // The last batch has what is left.
  int64_t items = 47;
  int64_t width = 6;
  bool batch_norm = true;
  bool checkpoints = false;
  bool accumulates = false;
  bool sharded_optimizer = false;
  bool shard_gradients = false;
  bool all_reduce = false;
  int64_t micro_batch_rows = 0;
  int64_t bucket_bytes = 1000;
  uint64_t seed = 0;
};

ShardedRun draw_sharded_run(uint64_t seed);
std::string describe(const ShardedRun& run);

// Covers the bytes of every loss, gradient norm and total, and of the last weights, buffers and
// outputs.
size_t checksum_of(const ShardedRun& run, const device::Placement& placement,
                   const dp::ProcessGroup& group = {});

}  // namespace tutti::testing
