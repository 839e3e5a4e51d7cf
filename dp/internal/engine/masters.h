#pragma once

#include <string>
#include <vector>

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/lockstep/ranks.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/options.h"

// Keeping the masters of several processes equal. Every rank must make these calls together. For
// a process that is alone they do nothing.
namespace tutti::dp::internal {

// This rank's part of a placement that describes the whole machine; any other, as it is.
device::Placement local_share(const device::Placement& placement, const ProcessGroup& group);

// Throws std::invalid_argument on every rank, with the first difference, unless all have the same
// model and options.
void check_ranks_match(const ReplicaSet& replicas, const Options& options);

// What the ranks must agree on before they send a bucket: the call, and the layout of the model.
std::string call_signature(const Ranks& ranks, const ReplicaSet& replicas, const char* call,
                           const Owners& owners = {});

// Gives the defined `tensors` the values that they have on rank `root`.
void broadcast_from(int root, Ranks& ranks, const std::vector<at::Tensor>& tensors,
                    int64_t bucket_bytes);

// After a call in which the ranks had `rows`: the buffers become those of the first rank that had
// any, but per-shard running statistics become the mean by rows.
void share_buffers(const ReplicaSet& replicas, Ranks& ranks, BatchNorm rule,
                   const std::vector<int64_t>& rows);

}  // namespace tutti::dp::internal
