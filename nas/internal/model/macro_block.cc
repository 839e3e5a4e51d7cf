#include "tutti/nas/internal/model/macro_block.h"

#include <ATen/Context.h>
#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/nas/internal/model/operation.h"

namespace tutti::nas::internal {
namespace {

constexpr int64_t kStemChannels = 32;
constexpr int64_t kHeadChannels = 1280;

int64_t channels_before(int64_t layer) {
  int64_t channels = kStemChannels;
  for (int64_t i = 0; i < layer; ++i) channels *= begins_stage(i) ? 2 : 1;
  return channels;
}

}  // namespace

bool begins_stage(int64_t layer) { return layer == 0 || layer == 2 || layer == 5; }

BlockPlan BlockPlan::stem(const ImageTask& task) {
  return {{{.inputs = task.channels, .outputs = kStemChannels, .size = 3}}};
}

BlockPlan BlockPlan::layer(int64_t number, int64_t block) {
  const int64_t inputs = channels_before(number), outputs = channels_before(number + 1);
  const int64_t stride = begins_stage(number) ? 2 : 1;
  if (block == 0 && stride == 1) return {};
  if (block == 0)
    return {{{.inputs = inputs, .outputs = outputs, .stride = stride, .relu = false}}};
  const int64_t wide = inputs * (block == 1 ? 3 : 6), size = block == 1 ? 3 : 5;
  return {.convolutions =
              {{.inputs = inputs, .outputs = wide},
               {.inputs = wide, .outputs = wide, .size = size, .stride = stride, .groups = wide},
               {.inputs = wide, .outputs = outputs, .relu = false}},
          .adds_input = stride == 1};
}

BlockPlan BlockPlan::head(const ImageTask& task) {
  return {.convolutions = {{.inputs = 8 * kStemChannels, .outputs = kHeadChannels}},
          .classes = task.classes};
}

MacroBlock::MacroBlock(BlockPlan plan) : plan_(std::move(plan)) {
  for (const ConvPlan& conv : plan_.convolutions) {
    const std::string number = std::to_string(weights_.size());
    weights_.push_back(register_parameter(
        "conv" + number,
        initial_weight({conv.outputs, conv.inputs / conv.groups, conv.size, conv.size})));
    norms_.emplace_back(*this, "norm" + number, conv.outputs, /*affine=*/true);
  }
  if (plan_.classes == 0) return;
  classifier_weight_ =
      register_parameter("classifier_weight", initial_weight({plan_.classes, kHeadChannels}));
  classifier_bias_ = register_parameter("classifier_bias", at::zeros({plan_.classes}));
}

at::Tensor MacroBlock::forward(const at::Tensor& images) {
  if (weights_.empty()) return images;
  const int64_t channels = plan_.convolutions[0].inputs;
  if (images.dim() != 4 || images.size(1) != channels || images.size(2) * images.size(3) == 0) {
    throw std::invalid_argument(
        c10::str("images must be [B, ", channels, ", H, W], not ", images.sizes()));
  }
  // The kernels of accelerate_stock_layers() take only this layout.
  at::Tensor x = images.contiguous();
  for (size_t i = 0; i < weights_.size(); ++i) {
    const ConvPlan& conv = plan_.convolutions[i];
    const Norm& norm = norms_[i];
    x = at::conv2d(x, weights_[i], /*bias=*/{}, conv.stride, conv.size / 2, /*dilation=*/1,
                   conv.groups);
    x = at::batch_norm(x, norm.weight, norm.bias, norm.running_mean, norm.running_var,
                       is_training(), Norm::kMomentum, Norm::kEpsilon,
                       at::globalContext().userEnabledCuDNN());
    if (conv.relu) x = x.relu_();
  }
  if (plan_.classes > 0)
    return at::linear(x.flatten(2).mean(2), classifier_weight_, classifier_bias_);
  return plan_.adds_input ? x + images : x;
}

}  // namespace tutti::nas::internal
