#include "tutti/dp/internal/batch_norm/batch_norm.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/batch_norm/normalize.h"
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

// The `num_batches_tracked` of the layer that has the buffer at `place`, if there is one.
at::Tensor counter_beside(const NamedTensors& buffers, size_t place) {
  const auto& name = buffers.names[place];
  const auto counter = name.substr(0, name.rfind('.') + 1) + "num_batches_tracked";
  const auto found = std::ranges::find(buffers.names, counter);
  return found == buffers.names.end() ? at::Tensor()
                                      : buffers.tensors[found - buffers.names.begin()];
}

void apply_uses(const std::vector<const StatisticsUse*>& uses, const NamedTensors& buffers) {
  const auto& first = *uses[0];
  const auto& mean = buffers.tensors[first.mean];
  std::vector<Moments> parts;
  for (const auto* use : uses) {
    parts.push_back(
        {transport_internal::move_to(use->moments.values, mean.device()), use->moments.count});
  }
  Moments moments = pool(parts);
  if (first.instance) {
    at::Tensor sum = at::zeros_like(moments.values);
    for (const Moments& part : parts) sum.add_(part.values, part.count);
    moments.values = moments.per_value(sum, 1);
  }
  update_running(moments, first.momentum, mean, buffers.tensors[first.variance],
                 /*correct_bias=*/!first.instance);
}

// In as many launches for many layers as for two.
void update_layers(c10::ArrayRef<NormArguments> layers, const Moments& moments) {
  const NormArguments& first = layers[0];
  if (layers.size() == 1)
    return update_running(moments, first.momentum, first.running_mean, first.running_var);
  std::vector<at::Tensor> buffers;
  for (const auto& layer : layers) buffers.push_back(layer.running_mean);
  for (const auto& layer : layers) buffers.push_back(layer.running_var);
  const auto joined = at::cat(buffers).view({2, -1});
  update_running(moments, first.momentum, joined[0], joined[1]);
  at::_foreach_copy_(buffers, joined.view({std::ssize(buffers), -1}).unbind());
}

}  // namespace

bool has_running_statistics(const NormArguments& a) {
  return a.running_mean.defined() && a.running_var.defined();
}

std::optional<std::string> share_moments(c10::ArrayRef<NormArguments> layers, Moments& moments) {
  BatchNormScope* scope = BatchNormScope::current();
  if (scope && scope->rule() == BatchNorm::kPerShard) {
    const auto parts = moments.values.tensor_split(std::ssize(layers), 1);
    for (size_t i = 0; i < parts.size(); ++i)
      scope->defer(layers[i], {parts[i], moments.count}, false);
    return std::nullopt;
  }
  std::optional<std::string> name;
  if (scope || layers[0].always_meets) {
    name = scope ? scope->identify(layers[0]) : "BatchNorm";
    moments = pool_members(*name, moments);
  }
  update_layers(layers, moments);
  return name;
}

at::Tensor train_batch_norm(const NormArguments& a, const std::optional<at::Tensor>& mask) {
  const base_internal::NoAutocast no_autocast;
  const auto valid = mask && mask->defined() ? mask->unsqueeze(1) : at::Tensor();
  // Not a product, since padding may hold NaN.
  const auto masked = [&](const at::Tensor& x) {
    return valid.defined() ? at::where(valid, x, 0) : x;
  };
  const auto x = masked(a.input);
  Moments moments = mask ? masked_moments_of(x, valid) : moments_of(x);
  const std::optional<std::string> name = share_moments(a, moments);
  return masked(normalize(x, moments, a.weight, a.bias, a.eps, name));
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

void BatchNormScope::defer(const NormArguments& arguments, const Moments& moments, bool instance) {
  if (!uses_ || !has_running_statistics(arguments)) return;
  uses_->push_back({registered(*inventory_, arguments.running_mean),
                    registered(*inventory_, arguments.running_var), moments, arguments.momentum,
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
