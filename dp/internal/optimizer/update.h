#pragma once

#include <vector>

#include "tutti/dp/internal/optimizer/share.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/workers/worker_pool.h"

namespace tutti::dp::internal {

// Steps each share on its replica's thread and device, and brings the new values to the master. A
// share works on its device's own copy of a weight if that is up to date, which `check` finds out.
// The next call then passes the new values on to the remaining devices.
void update_shares(const std::vector<Share>& shares, ReplicaSet& replicas, WorkerPool& workers,
                   Check check);

}  // namespace tutti::dp::internal
