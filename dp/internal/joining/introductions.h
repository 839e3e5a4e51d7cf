#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "tutti/dp/internal/joining/membership.h"

// Joins processes that can already exchange strings, as those of an MPI communicator can. Rank 0
// hosts a store on a free port, and tells the others where. No stranger knows of that store, so
// there is no roll to call.
namespace tutti::dp::internal {

using ExchangeTexts = std::function<std::vector<std::string>(const std::string&)>;

// A rank that cannot listen or connect tells the others, and all throw std::runtime_error. A
// function that does not behave as ProcessGroup::Exchange must is a std::invalid_argument.
Membership introduce(int rank, int size, const ExchangeTexts& exchange,
                     std::chrono::milliseconds timeout);

}  // namespace tutti::dp::internal
