#pragma once

#include "tutti/dp/internal/batch/gatherer.h"
#include "tutti/dp/internal/lockstep/ranks.h"

// Extends a call's results from this rank's rows to those of all ranks. The ranks share their
// pieces, and each joins them as one process joins its shards'.
namespace tutti::dp::internal {

// Which results cover all ranks. The totals are the losses and sums.
enum class Coverage { kTotals, kEverything };

// Throws std::invalid_argument if a result cannot travel between processes.
void check_results_can_travel(const Ranks& ranks, const Gatherer& results, Coverage coverage);

// Every rank must call it. One that is `idle` had no rows, and its results give only the structure.
void cover_all_ranks(Ranks& ranks, Gatherer& results, Coverage coverage, bool idle);

}  // namespace tutti::dp::internal
