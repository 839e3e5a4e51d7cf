#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/internal/moments.h"
#include "tutti/dp/options.h"
#include "tutti/dp/transfer/internal/replica_set.h"
#include "tutti/dp/transfer/internal/scatterer.h"

namespace tutti::dp::internal {

// The arguments of one training-mode BatchNorm. Any tensor but `input` may be undefined.
struct NormArguments {
  at::Tensor input;
  at::Tensor mask;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum;
  double eps;
};

// Normalises by the rule of the replica that runs on this thread, or plainly outside one.
at::Tensor train_batch_norm(const NormArguments& arguments);

// A layer's running statistics, [C] each.
struct RunningStatistics {
  at::Tensor mean;
  at::Tensor variance;
};

// For a model that normalises by itself, many layers at once. From this shard's `count` values in
// each channel, their `mean` and their summed squared deviations, both [layers, C], it returns the
// moments to normalise by, [layers * C], by the same rule and with one exchange. Moves `running`.
Moments joint_moments(int64_t count, const at::Tensor& mean, const at::Tensor& squares,
                      const std::vector<RunningStatistics>& running, double momentum);

// Whether this thread runs a shard that is not the whole batch.
bool is_divided();

// One shard's use of a layer whose running statistics are merged after the call.
struct StatisticsUse {
  // Places in the inventory's buffers.
  size_t mean;
  size_t variance;
  at::Tensor summary;
  double momentum;
  // InstanceNorm averages its rows' variances, and does not pool them.
  bool instance;
};

// While it lives, stock BatchNorm on this thread follows `rule`.
class BatchNormScope {
 public:
  BatchNormScope(BatchNorm rule, const Inventory& inventory, int64_t rows,
                 std::vector<StatisticsUse>& uses);
  BatchNormScope(const BatchNormScope&) = delete;
  ~BatchNormScope();

  BatchNorm rule() const { return rule_; }

  // Names the layer, so that replicas in different layers are not taken for partners. Throws
  // std::logic_error for a use that the replicas cannot share.
  std::string identify(const NormArguments& arguments) const;

  // Leaves the update of the running statistics, if there are any, to merge_statistics.
  void defer(const NormArguments& arguments, const at::Tensor& summary, bool instance);

  // Whether an eval-mode call comes from a module that only this scope has put in eval mode. If so,
  // counts the batch as the module would have, and sets the momentum.
  bool resume(NormArguments& arguments);

 private:
  struct Paused {
    at::Tensor running_mean;
    at::Tensor batches;
    std::optional<double> momentum;
    std::function<void()> restore;
  };

  template <class Layer>
  void pause(torch::nn::Module* module);

  BatchNorm rule_;
  int64_t rows_;
  const Inventory& inventory_;
  std::vector<StatisticsUse>& uses_;
  std::vector<Paused> paused_;
  bool root_was_training_ = false;
  BatchNormScope* outer_;
  c10::impl::IncludeDispatchKeyGuard intercept_;
};

// Updates the master's running statistics once for each use of a layer, from all the shards that
// made it. The master holds the buffers of the first shard's replica.
void merge_statistics(const ReplicaSet& replicas, const std::vector<Shard>& shards,
                      const std::vector<std::vector<StatisticsUse>>& uses);

}  // namespace tutti::dp::internal
