#pragma once

#include <torch/optim/optimizer.h>

#include <vector>

#include "tutti/dp/internal/optimizer/share.h"

// A ShardedOptimizer shows groups of its own to schedulers and to the user. Each of these outer
// groups stands for the groups of the shares' optimizers that began with the same index and equal
// options. The user may change the options on either side.
namespace tutti::dp::internal {

using ParamGroups = std::vector<torch::optim::OptimizerParamGroup>;

// What one outer group stands for: group `index` of each of `optimizers`.
struct GroupLink {
  size_t index = 0;
  std::vector<torch::optim::Optimizer*> optimizers;
  // The outer group as it was last seen, which tells what the user has changed since.
  torch::optim::OptimizerParamGroup seen;
  // Whether it has ever taken options that were changed in `optimizers`.
  bool pulled = false;
};

// The links in order of index. The outer groups start as copies of `seen`. Each tensor of `covered`
// is in one of them: in the first, if no share listed it.
std::vector<GroupLink> link_groups(const std::vector<Share>& shares,
                                   const std::vector<at::Tensor>& covered);

// Throws std::logic_error if `outer` has changed in anything but the values of its options.
void check_groups(const ParamGroups& outer, const std::vector<GroupLink>& links);

// Checks `outer`, and gives the linked groups the options that have changed in it.
void push_options(const ParamGroups& outer, std::vector<GroupLink>& links);

// Gives each outer group the options of its linked groups, if those agree. Push first.
void pull_options(ParamGroups& outer, std::vector<GroupLink>& links);

}  // namespace tutti::dp::internal
