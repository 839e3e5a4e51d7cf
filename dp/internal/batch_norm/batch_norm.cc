#include "tutti/dp/internal/batch_norm/batch_norm.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "tutti/dp/collective/collectives.h"
#include "tutti/dp/internal/batch_norm/moments.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

size_t place_of(const NamedTensors& list, const at::Tensor& tensor) {
  return std::ranges::find_if(list.tensors,
                              [&](const at::Tensor& other) { return other.is_same(tensor); }) -
         list.tensors.begin();
}

// Every replica would update the statistics of a captured layer, all at once.
size_t registered(const Inventory& inventory, const at::Tensor& statistics) {
  const size_t place = place_of(inventory.buffers, statistics);
  if (place < inventory.buffers.names.size()) return place;
  throw Refusal(
      "a captured network",
      "a normalisation layer is updating running statistics that are no buffers of this replica. "
      "Build the layer in the factory and register it, or give its network a DataParallel of its "
      "own and call that, or put it in eval mode");
}

// The `num_batches_tracked` beside a running mean, if there is one.
at::Tensor counter_beside(const NamedTensors& buffers, size_t mean) {
  const auto& name = buffers.names[mean];
  const auto found =
      std::ranges::find(buffers.names, name.substr(0, name.rfind('.') + 1) + "num_batches_tracked");
  return found == buffers.names.end() ? at::Tensor()
                                      : buffers.tensors[found - buffers.names.begin()];
}

void apply_uses(const std::vector<const StatisticsUse*>& uses, const NamedTensors& buffers) {
  const auto& first = *uses[0];
  const auto& mean = buffers.tensors[first.mean];
  std::vector<at::Tensor> rows;
  for (const auto* use : uses)
    rows.push_back(transport_internal::move_to(use->summary, mean.device()));
  const auto summaries = at::cat(rows);
  auto moments = pool(summaries);
  if (first.instance) {
    moments.variance =
        summaries.narrow(1, 1 + 2 * mean.numel(), mean.numel()).sum(0) / moments.count;
    // A count of one turns off the correction for bias, which these variances have had.
    moments.count = at::ones_like(moments.count);
  }
  update_running(moments, first.momentum, mean, buffers.tensors[first.variance]);
}

}  // namespace

bool has_running_statistics(const NormArguments& a) {
  return a.running_mean.defined() && a.running_var.defined();
}

at::Tensor train_batch_norm(const NormArguments& a) {
  const base_internal::NoAutocast no_autocast;
  BatchNormScope* scope = BatchNormScope::current();
  const Centred centred(a.input, a.mask);
  const auto summary = centred.summary();
  const bool per_shard = scope && scope->rule() == BatchNorm::kPerShard;
  const std::string name = scope && !per_shard ? scope->identify(a) : "BatchNorm";
  const auto moments = pool(per_shard ? summary : all_gather_as(name.c_str(), summary));
  if (per_shard) {
    scope->defer(a, summary.detach(), false);
  } else {
    update_running(moments, a.momentum, a.running_mean, a.running_var);
  }
  return centred.normalize(moments, a.weight, a.bias, a.eps);
}

BatchNormScope::BatchNormScope(ReplicaContext& context, BatchNorm rule, const Inventory& inventory,
                               int64_t rows, std::vector<StatisticsUse>& uses)
    : BatchNormScope(context, std::make_shared<const Settings>(Settings{
                                  .rule = rule,
                                  .rows = rows,
                                  .layers = rule == BatchNorm::kWholeBatch
                                                ? find_stock_layers(inventory.modules, rows == 1)
                                                : std::vector<StockLayer>()})) {
  inventory_ = &inventory;
  uses_ = &uses;
}

BatchNormScope::BatchNormScope(ReplicaContext& context, std::shared_ptr<const Settings> settings)
    : settings_(std::move(settings)),
      disguise_(settings_->layers),
      context_(context),
      outer_(std::exchange(context.batch_norm, this)) {
  link_stock_norms();
  context.watchers.push_back(&disguise_);
}

BatchNormScope::~BatchNormScope() {
  context_.watchers.pop_back();
  context_.batch_norm = outer_;
}

BatchNormScope* BatchNormScope::current() {
  const ReplicaContext* context = ReplicaContext::current();
  return context ? context->batch_norm : nullptr;
}

std::string BatchNormScope::identify(const NormArguments& arguments) const {
  if (!inventory_) return "BatchNorm";
  if (arguments.running_mean.defined()) {
    return "BatchNorm with '" +
           inventory_->buffers.names[registered(*inventory_, arguments.running_mean)] + "'";
  }
  if (arguments.input.size(0) == 1 && settings_->rows > 1) {
    throw std::logic_error(c10::str("batch_norm got the shape ", arguments.input.sizes(),
                                    " from a shard of ", settings_->rows,
                                    " rows, so its batch is not on ",
                                    "axis 0. To normalise each row by itself use instance_norm, or "
                                    "set Options::batch_norm to dp::BatchNorm::kPerShard"));
  }
  const auto& parameters = inventory_->parameters;
  const size_t weight = place_of(parameters, arguments.weight);
  return weight < parameters.names.size() ? "BatchNorm with '" + parameters.names[weight] + "'"
                                          : "BatchNorm";
}

void BatchNormScope::defer(const NormArguments& arguments, const at::Tensor& summary,
                           bool instance) {
  if (!uses_ || !has_running_statistics(arguments)) return;
  uses_->push_back({registered(*inventory_, arguments.running_mean),
                    registered(*inventory_, arguments.running_var), summary, arguments.momentum,
                    instance});
}

void merge_statistics(const ReplicaSet& replicas, const std::vector<Shard>& shards,
                      const std::vector<std::vector<StatisticsUse>>& uses) {
  struct Layer {
    // For each time that the model runs the layer, the shards' uses.
    std::vector<std::vector<const StatisticsUse*>> turns;
    int64_t counted = 0;
  };
  std::map<size_t, Layer> layers;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    std::map<size_t, size_t> seen;
    for (const auto& use : uses[shard]) {
      auto& layer = layers[use.mean];
      const size_t turn = seen[use.mean]++;
      if (turn == layer.turns.size()) layer.turns.emplace_back();
      layer.turns[turn].push_back(&use);
      if (shards[shard].replica == shards[0].replica) ++layer.counted;
    }
  }
  const base_internal::NoAutocast no_autocast;
  const auto& buffers = replicas.inventory(0).buffers;
  for (const auto& [mean, layer] : layers) {
    for (const auto& turn : layer.turns) apply_uses(turn, buffers);
    const int64_t missing = static_cast<int64_t>(layer.turns.size()) - layer.counted;
    if (missing == 0 || layer.turns[0][0]->instance) continue;
    if (const auto counter = counter_beside(buffers, mean); counter.defined())
      counter.add_(missing);
  }
}

}  // namespace tutti::dp::internal
