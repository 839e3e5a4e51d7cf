#include "tutti/dp/internal/batch_norm/stock_layers.h"

#include <torch/nn/modules/batchnorm.h>

#include <algorithm>
#include <utility>

namespace tutti::dp::internal {
namespace {

template <class Layer>
void add_if_stock(torch::nn::Module& module, bool derived, std::vector<StockLayer>& layers) {
  auto* layer =
      derived || typeid(module) == typeid(Layer) ? dynamic_cast<Layer*>(&module) : nullptr;
  if (!layer || (derived && !layer->children().empty())) return;
  layers.push_back({layer->shared_from_this(), &layer->running_mean, &layer->num_batches_tracked,
                    &layer->options.track_running_stats()});
}

}  // namespace

std::vector<StockLayer> find_stock_layers(const std::vector<torch::nn::Module*>& modules,
                                          bool derived) {
  std::vector<StockLayer> layers;
  for (auto* module : modules) {
    add_if_stock<torch::nn::BatchNorm1dImpl>(*module, derived, layers);
    add_if_stock<torch::nn::BatchNorm2dImpl>(*module, derived, layers);
    add_if_stock<torch::nn::BatchNorm3dImpl>(*module, derived, layers);
  }
  return layers;
}

EvalDisguise::EvalDisguise(const std::vector<StockLayer>& layers) : layers_(layers) {
  for (const auto& layer : layers) {
    if (layer.running_mean->defined()) continue;
    without_statistics_.push_back(
        {&layer, layer.module->is_training(), std::exchange(*layer.tracks_statistics, true)});
    layer.module->train(false);
  }
}

EvalDisguise::~EvalDisguise() {
  if (counted_) counted_->module->train(true);
  // Backwards, since a layer may be registered twice.
  for (; !without_statistics_.empty(); without_statistics_.pop_back()) {
    const auto& [layer, was_training, tracked] = without_statistics_.back();
    *layer->tracks_statistics = tracked;
    if (was_training) layer->module->train(true);
  }
}

void EvalDisguise::before_write(const at::Tensor& target, const std::string& op) {
  if (target.dim() > 0 || op != "aten::add_") return;
  const auto layer = std::ranges::find_if(
      layers_, [&](const StockLayer& each) { return each.batches->is_same(target); });
  if (layer == layers_.end() || !layer->module->is_training()) return;
  if (counted_) counted_->module->train(true);
  counted_ = &*layer;
  counted_->module->train(false);
}

bool EvalDisguise::unmask(const at::Tensor& running_mean) {
  if (!running_mean.defined()) return !without_statistics_.empty();
  if (!counted_ || !counted_->running_mean->is_same(running_mean)) return false;
  std::exchange(counted_, nullptr)->module->train(true);
  return true;
}

}  // namespace tutti::dp::internal
