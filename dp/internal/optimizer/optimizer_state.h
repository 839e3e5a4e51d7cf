#pragma once

#include <torch/optim/optimizer.h>

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tutti/dp/internal/optimizer/group_links.h"
#include "tutti/dp/internal/optimizer/saved_state.h"
#include "tutti/dp/internal/optimizer/share.h"
#include "tutti/dp/internal/optimizer/slots.h"

namespace tutti::dp::internal {

using ParametersByName = std::map<std::string, at::Tensor>;
// By key_of().
using ParameterNames = std::unordered_map<void*, std::string>;

// Takes this rank's part of an optimizer apart by parameter, and puts it together again from what
// any plain or sharded optimizer saved. A tensor that has no name is "#0", "#1" and so on.
class OptimizerState {
 public:
  OptimizerState(torch::optim::Optimizer& plain, const ParameterNames& names);

  // `covered` has the parameters of all ranks, under the master's names. `names` comes before them.
  // `held` keeps others away from the parameters while this lives.
  OptimizerState(const std::vector<Share>& shares, const ParametersByName& covered,
                 ParamGroups& outer, std::vector<GroupLink>& links, const ParameterNames& names,
                 std::shared_ptr<void> held);

  // The parameters of all ranks.
  size_t size() const { return all_.size(); }

  SavedState save() const;

  // Lets `saved` stand for an optimizer that left out other parameters than this one may.
  void adapt(SavedState& saved) const;

  // `saved` has every rank's part. Throws std::invalid_argument if it does not fit.
  void check(const SavedState& saved, const Fill& fill) const;

  // Checks that, and replaces the state and the options.
  void load(const SavedState& saved, const Fill& fill) const;

 private:
  // By outer group; null for one that keeps its own. And by slot.
  struct SavedOptions {
    std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> groups;
    std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> slots;
  };

  void check_names(const SavedState& saved) const;
  SavedOptions read_options(const SavedState& saved, const Fill& fill) const;
  void load_whole(const SavedState& saved, const Fill& fill) const;

  std::shared_ptr<void> held_;
  std::vector<Slot> slots_;
  ParametersByName all_;
  ParamGroups& outer_;
  // A plain optimizer's groups stand for themselves.
  std::shared_ptr<std::vector<GroupLink>> links_;
  // Set for a plain optimizer whose state cannot be taken apart.
  torch::optim::Optimizer* whole_ = nullptr;
};

}  // namespace tutti::dp::internal
