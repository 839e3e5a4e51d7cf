#pragma once

#include <exception>
#include <string>
#include <vector>

#include "tutti/dp/internal/lockstep/ranks.h"
#include "tutti/dp/internal/optimizer/group_links.h"

namespace tutti::dp::internal {

// Ranks::begin, which also throws std::runtime_error on every rank if a group's options differ
// between them. Their weights would still agree, so the drift check cannot find that.
void begin_with_same_options(Ranks& ranks, const std::string& call,
                             const std::vector<GroupLink>& links,
                             const std::exception_ptr& failure);

}  // namespace tutti::dp::internal
