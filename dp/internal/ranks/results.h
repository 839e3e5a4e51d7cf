#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/internal/batch/gatherer.h"
#include "tutti/dp/internal/ranks/totals.h"

// Extends a call's results from this rank's rows to those of all ranks. Every kind of result
// becomes a sum over the ranks: rows, for one, are placed among zeros.
namespace tutti::dp::internal {

// Which results cover all ranks. The totals are the losses and sums.
enum class Coverage { kTotals, kEverything };

// Adds up the terms over the ranks, with or without a graph.
using AddOverRanks =
    std::function<std::vector<at::Tensor>(const std::string& what, const std::vector<Term>&)>;

// Whether there is anything to exchange.
bool has_results_to_cover(const Gatherer& results, Coverage coverage);

// Throws std::invalid_argument if a result cannot travel between processes.
void check_results_can_travel(const Gatherer& results, Coverage coverage);

// The sum of all ranks' `terms`, added one by one in the order of the ranks, as one process adds
// its shards'. It is made on `device`, or else where the first term is. Every rank must call it.
Loss add_in_order(Peers& peers, const std::string& what, const std::vector<Loss>& terms,
                  std::optional<c10::Device> device);

// cover_all_ranks by add_in_order, for kTotals.
void cover_in_order(Gatherer& results, Coverage coverage, bool idle, Peers& peers);

// Every rank must call it. One that is `idle` had no rows, and its results give only the structure.
void cover_all_ranks(Gatherer& results, Coverage coverage, bool idle, Peers& peers,
                     const AddOverRanks& add);

}  // namespace tutti::dp::internal
