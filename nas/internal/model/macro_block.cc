#include "tutti/nas/internal/model/macro_block.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <ATen/record_function.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/internal/ops/mix.h"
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

// `before` is undefined for the first convolution of a block, which is dense.
ops::Measured convolve(const ConvPlan& conv, const at::Tensor& weight, const at::Tensor& x,
                       const Affine& before, bool measure) {
  RECORD_FUNCTION(kFusedLayer, std::vector<c10::IValue>{x});
  if (before.scale.defined()) {
    const ops::Geometry window{.size = conv.size, .stride = conv.stride};
    return ops::separable_conv(x, before.scale.squeeze(0), before.shift.squeeze(0),
                               conv.groups > 1 ? ops::Separable{weight, {}, window}
                                               : ops::Separable{{}, weight.flatten(1), window},
                               measure);
  }
  if (conv.size == 1 && conv.stride == 1) return ops::pointwise_conv(x, weight.flatten(1), measure);
  const int64_t margin = conv.size / 2;
  const at::Tensor windows = at::constant_pad_nd(x, {0, 0, margin, margin, margin, margin})
                                 .unfold(1, conv.size, conv.stride)
                                 .unfold(2, conv.size, conv.stride);
  return ops::pointwise_conv(windows.permute({0, 1, 2, 4, 5, 3}).flatten(3),
                             weight.permute({0, 2, 3, 1}).flatten(1), measure);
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
  const at::Tensor input = images.permute({0, 2, 3, 1});
  Normalizer normalizer(is_training());
  // A convolution applies the BatchNorm and ReLU of the one before as it reads.
  at::Tensor x = input;
  Affine affine;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const ops::Measured y =
        convolve(plan_.convolutions[i], weights_[i], x, affine, normalizer.measures());
    affine = normalizer.fit({{y, &norms_[i]}});
    x = y.values;
  }
  x = plan_.adds_input
          ? ops::mix({x, input}, at::stack({affine.scale, at::ones_like(affine.scale)}, 1),
                     affine.shift)
          : ops::mix({x}, affine.scale.unsqueeze(1), affine.shift);
  if (plan_.convolutions.back().relu) x = x.relu();
  if (plan_.classes == 0) return x.permute({0, 3, 1, 2});
  return at::linear(x.flatten(1, 2).mean(1), classifier_weight_, classifier_bias_);
}

}  // namespace tutti::nas::internal
