#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/batch_norm/moments.h"
#include "tutti/dp/internal/batch_norm/stock_layers.h"
#include "tutti/dp/internal/replicas/replica_set.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/options.h"

// BatchNorm in a batch that is divided. The replicas either exchange their statistics in each
// layer, or use their own and leave the running statistics to be merged after the call.
// intercept.cc sends the stock operators here.
namespace tutti::dp::internal {

// Whether the layer has running statistics to update.
bool has_running_statistics(const NormArguments& arguments);

// Turns a shard's moments into those to normalise by, and sees to the running statistics. Layers of
// one width and momentum may lie side by side on the channels' axis. Returns the name under which
// the members met, or nothing if the shard keeps its own moments.
std::optional<std::string> share_moments(c10::ArrayRef<NormArguments> layers, Moments& moments);

// Normalises by the rule of the replica that runs on this thread, or plainly outside one. A layer
// that can take a `mask`, bool [B, ...], passes it even if it is undefined.
at::Tensor train_batch_norm(const NormArguments& arguments,
                            const std::optional<at::Tensor>& mask = std::nullopt);

// One shard's use of a layer whose running statistics are merged after the call.
struct StatisticsUse {
  // Places in the inventory's buffers.
  size_t mean;
  size_t variance;
  Moments moments;
  double momentum;
  // InstanceNorm averages its rows' unbiased variances, and does not pool them.
  bool instance;
};

// Makes the linker keep intercept.cc.
void link_stock_norms();

// While it lives, stock BatchNorm on this thread follows `rule`.
class BatchNormScope {
 public:
  // What a checkpoint keeps, to recompute a block after the scope has ended.
  struct Settings {
    BatchNorm rule;
    int64_t rows;
    std::vector<StockLayer> layers;
  };

  BatchNormScope(ReplicaContext& context, BatchNorm rule, const Inventory& inventory, int64_t rows,
                 std::vector<StatisticsUse>& uses);
  // For a recomputation, which neither meets the other replicas nor leaves statistics.
  BatchNormScope(ReplicaContext& context, std::shared_ptr<const Settings> settings);
  BatchNormScope(const BatchNormScope&) = delete;
  ~BatchNormScope();

  // That of the replica on this thread, or null if its shard is the whole batch.
  static BatchNormScope* current();

  BatchNorm rule() const { return settings_->rule; }
  const std::shared_ptr<const Settings>& settings() const { return settings_; }
  EvalDisguise& disguise() { return disguise_; }

  // Names the layer, so that replicas in different layers are not taken for partners. Throws
  // std::logic_error for a use that the replicas cannot share.
  std::string identify(const NormArguments& arguments) const;

  // Leaves the update of the running statistics, if there are any, to merge_statistics.
  void defer(const NormArguments& arguments, const Moments& moments, bool instance);

 private:
  std::shared_ptr<const Settings> settings_;
  // Both are null in a recomputation.
  const Inventory* inventory_ = nullptr;
  std::vector<StatisticsUse>* uses_ = nullptr;
  EvalDisguise disguise_;
  ReplicaContext& context_;
  BatchNormScope* outer_;
  Interception interception_;
};

// Updates the master's running statistics once for each use of a layer, from all the shards that
// made it. The master holds the buffers of the first shard's replica.
void merge_statistics(const ReplicaSet& replicas, const std::vector<Shard>& shards,
                      const std::vector<std::vector<StatisticsUse>>& uses);

}  // namespace tutti::dp::internal
