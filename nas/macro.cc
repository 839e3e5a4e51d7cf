#include "tutti/nas/macro.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/device/to_device.h"
#include "tutti/nas/internal/model/macro_block.h"
#include "tutti/nas/internal/model/rollout.h"

namespace tutti::nas {
namespace {

using internal::BlockPlan;
using internal::MacroBlock;

ImageTask checked_task(const ImageTask& task) {
  if (task.channels > 0 && task.height > 0 && task.width > 0 && task.classes > 0) return task;
  throw std::invalid_argument(c10::str("the task has images [", task.channels, ", ", task.height,
                                       ", ", task.width, "] and ", task.classes,
                                       " classes; all must be positive"));
}

// Without the identities. The names are those of the supernet's modules.
std::vector<std::pair<std::string, BlockPlan>> plans_of(const Choices& choices,
                                                        const ImageTask& task) {
  MacroSpace(task).check(choices);
  std::vector<std::pair<std::string, BlockPlan>> plans = {{"stem", BlockPlan::stem(task)}};
  for (int64_t i = 0; i < kMacroLayers; ++i) {
    BlockPlan plan = BlockPlan::layer(i, choices[i]);
    if (plan.convolutions.empty()) continue;
    plans.emplace_back(c10::str("layer", i, "_block", choices[i]), std::move(plan));
  }
  plans.emplace_back("head", BlockPlan::head(task));
  return plans;
}

}  // namespace

MacroSpace::MacroSpace(const ImageTask& task) : task_(checked_task(task)) {}

std::vector<int64_t> MacroSpace::options() const {
  std::vector<int64_t> counts(kMacroLayers, kMacroBlocks);
  return counts;
}

std::vector<Layer> MacroSpace::layers(const Choices& choices) const {
  std::vector<Layer> layers;
  int64_t height = task_.height, width = task_.width;
  for (const auto& [name, plan] : plans_of(choices, task_)) {
    Layer layer{.name = name,
                .multiply_adds = plan.classes * plan.convolutions.back().outputs,
                .input = {plan.convolutions[0].inputs, height, width},
                .make = [plan = plan] { return torch::nn::Sequential(MacroBlock(plan)); }};
    for (const internal::ConvPlan& conv : plan.convolutions) {
      height = (height - 1) / conv.stride + 1;
      width = (width - 1) / conv.stride + 1;
      layer.multiply_adds +=
          height * width * conv.outputs * (conv.inputs / conv.groups) * conv.size * conv.size;
    }
    layers.push_back(std::move(layer));
  }
  return layers;
}

std::shared_ptr<SharedWeights> MacroSpace::supernet() const {
  return std::make_shared<MacroSupernetImpl>(task_);
}

Choices MacroSpace::canonical(const Choices& choices) const {
  check(choices);
  Choices moved = choices;
  // At most two layers follow the first of a stage.
  for (int64_t i = 0; i + 1 < kMacroLayers; ++i) {
    if (moved[i] == 0 && !internal::begins_stage(i) && !internal::begins_stage(i + 1))
      std::swap(moved[i], moved[i + 1]);
  }
  return moved;
}

std::string MacroSpace::genotype(const Choices& choices) const {
  check(choices);
  std::string digits;
  for (const int64_t block : choices) digits += std::to_string(block);
  return digits;
}

MacroNetworkImpl::MacroNetworkImpl(const Choices& choices, const ImageTask& task)
    : choices_(choices), task_(task) {
  for (const auto& [name, plan] : plans_of(choices, task))
    blocks_.push_back(register_module(name, std::make_shared<MacroBlock>(plan)));
}

at::Tensor MacroNetworkImpl::forward(const at::Tensor& images) {
  at::Tensor x = images;
  for (const auto& block : blocks_) x = block->forward(x);
  return x;
}

MacroSupernetImpl::MacroSupernetImpl(const ImageTask& task)
    : stem_(register_module("stem",
                            std::make_shared<MacroBlock>(BlockPlan::stem(checked_task(task))))),
      layers_(kMacroLayers) {
  for (int64_t i = 0; i < kMacroLayers; ++i) {
    for (int64_t block = 0; block < kMacroBlocks; ++block) {
      layers_[i].push_back(
          register_module(c10::str("layer", i, "_block", block),
                          std::make_shared<MacroBlock>(BlockPlan::layer(i, block))));
    }
  }
  head_ = register_module("head", std::make_shared<MacroBlock>(BlockPlan::head(task)));
}

at::Tensor MacroSupernetImpl::forward(const at::Tensor& images, const Choices& choices) {
  MacroSpace().check(choices);
  at::Tensor x = stem_->forward(images);
  for (int64_t i = 0; i < kMacroLayers; ++i) x = layers_[i][choices[i]]->forward(x);
  return head_->forward(x);
}

at::Tensor MacroSupernetImpl::forward(const at::Tensor& images, const at::Tensor& weights,
                                      const at::Tensor& rows, bool detach_arch) {
  if (!weights.defined() || weights.dim() < 2 || weights.dim() > 3 ||
      weights.size(0) != kMacroLayers || weights.size(-1) != kMacroBlocks || weights.numel() == 0) {
    throw std::invalid_argument(
        c10::str("weights is ", weights.defined() ? c10::str(weights.sizes()) : "undefined",
                 "; it must be [8, 3] or [8, R, 3]. Under dp, pass it as dp::shared"));
  }
  at::Tensor x = stem_->forward(images);
  const at::Tensor factors =
      internal::by_sample(device::to_device(detach_arch ? weights.detach() : weights, x.device()),
                          rows, x.size(0))
          .to(x.scalar_type());
  for (int64_t i = 0; i < kMacroLayers; ++i) {
    at::Tensor sum;
    for (int64_t block = 0; block < kMacroBlocks; ++block) {
      const at::Tensor term =
          layers_[i][block]->forward(x) *
          factors.select(1, i).select(1, block).view({factors.size(0), 1, 1, 1});
      sum = block == 0 ? term : sum + term;
    }
    x = sum;
  }
  return head_->forward(x);
}

}  // namespace tutti::nas
