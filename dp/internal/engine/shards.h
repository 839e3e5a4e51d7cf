#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/shard_tree.h"
#include "tutti/dp/options.h"
#include "tutti/dp/transfer/split.h"

// Options::shards: which rank and device runs which shard, and what the option rules out.
namespace tutti::dp::internal {

class ModelRun;

// Throws std::invalid_argument, which names `option`, unless `shards` is in range.
void check_shard_count(int64_t shards, const char* option);
// Throws std::invalid_argument for other options that cannot keep the bits.
void check_shard_options(const Options& options);

// Each rank's rows of a batch, if it gets whole shards.
std::vector<int64_t> deal_rows(int64_t rows, int64_t shards, int ranks);

// `placement` with one replica for each of this rank's shards, and at least one. As it is if the
// option is off.
device::Placement replica_for_each_shard(const device::Placement& placement,
                                         const Options& options);

// Makes check_samplers know of a sampler while the result lives.
std::shared_ptr<const void> note_sampler(int64_t shards);
// Throws std::logic_error if samplers deal shards, and none as many as the wrapper has.
void check_samplers(int64_t shards);
// Throws std::logic_error unless the ranks' `rows` are whole shards of their total.
void check_dealt(const std::vector<int64_t>& rows, int64_t shards);

// These throw std::logic_error for what keeps the bits in one process, but not on several ranks.
void check_split_keeps_bits(const Split& split, int64_t rows, size_t replicas);
// Of a call that trains.
void check_arguments_keep_bits(const std::vector<Argument>& arguments);
void check_statistics_keep_bits(const ModelRun& model);
void check_outside_keeps_bits(const std::vector<OutsideGradient>& outside);

// Throws std::logic_error: a backward pass that the caller runs does not follow the tree.
[[noreturn]] void refuse_callers_backward();

}  // namespace tutti::dp::internal
