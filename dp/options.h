#pragma once

#include <cstdint>
#include <optional>

#include "tutti/dp/collective/process_group.h"

namespace tutti::dp {

// Which rows BatchNorm layers, stock or dp::SyncBatchNorm, take their statistics from in training.
enum class BatchNorm {
  // All of them, as on one device. Every replica must pass through the same layers.
  kWholeBatch,
  // The shard's own. Results then depend on the split; the running statistics are merged by count.
  kPerShard,
};

struct Options {
  BatchNorm batch_norm = BatchNorm::kWholeBatch;
  // Pads every ragged result, as dp::padded does, for a model that cannot be edited.
  std::optional<double> pad_value{};
  // If positive, a replica takes its shard in pieces of at most this many rows, one after another.
  // Under backward() that bounds the memory for activations. Collectives are then refused.
  int64_t micro_batch_rows = 0;
  // Weights and gradients travel between devices in flat buckets of about this size.
  int64_t bucket_bytes = 25 << 20;
  // The processes that train this model together.
  ProcessGroup group{};
  // Every rank passes the whole batch to each call, and gets the results of the whole batch, as
  // with nn.DataParallel. forward() and apply() then involve all ranks, and can be trained through.
  bool same_batch_on_all_ranks = false;
  // With a ShardedOptimizer: backward() sends each gradient only to the replica that updates that
  // parameter, so no device holds them all. Clip them with dp::clip_grad_norm. They then travel
  // after every batch of a window, and not once.
  bool shard_gradients = false;
  // If positive, every batch is cut into this many shards, and the devices of all ranks take turns
  // at them. Results then have the same bits on any number of devices, ranks and threads. Each
  // shard gets a replica, and those on one device share their weights. At most 1024. While the
  // wrapper lives, the operators of the threads that use it run on one thread.
  int64_t shards = 0;
  // In its first calls, each function is also run on a few rows, whole and divided, on two spare
  // models from the factory. If the answers differ by more than rounding, the call throws.
  bool self_check = true;
};

}  // namespace tutti::dp
