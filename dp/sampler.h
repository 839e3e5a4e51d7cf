#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/transfer/split.h"

namespace tutti::dp {

struct SamplerOptions {
  // Rows in a batch, over all ranks together. The last batch may have fewer.
  int64_t batch_size = 32;
  bool shuffle = true;
  // The same on every rank.
  uint64_t seed = 0;
  // The wrapper's Options::shards. Each rank then gets whole shards of a batch.
  int64_t shards = 0;
};

// Divides a data set's items into batches, and each batch among the ranks. Each item comes once an
// epoch, the batches are the same for any number of ranks, and every rank gets as many, some of
// them maybe empty.
//
//   const dp::Sampler sampler(x.size(0), {.batch_size = 64}, group);
//   for (const auto& items : sampler.batches(epoch)) {
//     const auto index = torch::tensor(items, torch::kLong);
//     parallel.backward(loss_fn, x.index_select(0, index), y.index_select(0, index));
//   }
//
// Thread-safe, and it never talks to the other ranks.
class Sampler {
 public:
  // Throws std::invalid_argument if `items` is negative, the batch size is not positive, or
  // the shards are out of range.
  Sampler(int64_t items, const SamplerOptions& options, ProcessGroup group = {});

  // This rank's items of each batch. The order depends only on the seed and the epoch.
  std::vector<std::vector<int64_t>> batches(int64_t epoch) const;

  // What decides the batches, as in "100 items in batches of 32, shuffled with the seed 0".
  std::string describe() const;

 private:
  int64_t items_;
  SamplerOptions options_;
  ProcessGroup group_;
};

// This rank's consecutive part of a batch that you formed yourself, alike on every rank. Throws
// as Split::resolve does.
std::vector<int64_t> rank_share(const std::vector<int64_t>& batch, const ProcessGroup& group,
                                const Split& split = {});
// The same in whole shards, for a wrapper with that Options::shards.
std::vector<int64_t> rank_share(const std::vector<int64_t>& batch, const ProcessGroup& group,
                                int64_t shards);

}  // namespace tutti::dp
