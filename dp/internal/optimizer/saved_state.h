#pragma once

#include <map>
#include <string>
#include <vector>

#include "tutti/dp/internal/optimizer/group_links.h"
#include "tutti/dp/internal/optimizer/share.h"
#include "tutti/dp/internal/optimizer/state_archive.h"

// Takes the shares' state apart by parameter, and puts it together again for any other shares. Each
// optimizer saves and loads one parameter at a time, so nothing here knows what its state is.
namespace tutti::dp::internal {

// The parameters that a ShardedOptimizer covers on all ranks.
using ParametersByName = std::map<std::string, at::Tensor>;

// This rank's part. Tensors from outside the master are named "#0", "#1" and so on.
SavedState save_shares(const std::vector<Share>& shares, const ParametersByName& covered);

// Replaces the shares' state and options, and the options of `outer`. `saved` has every rank's
// part. If it does not fit, throws std::invalid_argument and changes none of them.
void load_shares(const SavedState& saved, const std::vector<Share>& shares,
                 const ParametersByName& covered, ParamGroups& outer,
                 std::vector<GroupLink>& links);

}  // namespace tutti::dp::internal
