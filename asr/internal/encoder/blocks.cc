#include "tutti/asr/internal/encoder/blocks.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/normalization.h>

#include <cstdint>
#include <string>

#include "tutti/asr/internal/encoder/attention.h"
#include "tutti/asr/internal/encoder/linear.h"
#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/dp/models/shared_moments.h"
#include "tutti/dp/sync_batch_norm.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/depthwise.h"
#include "tutti/internal/ops/dropout.h"
#include "tutti/internal/ops/masked_norm.h"

namespace tutti::asr::internal {
namespace {

namespace nn = torch::nn;

nn::LayerNorm layer_norm(int64_t width) { return nn::LayerNorm(nn::LayerNormOptions({width})); }

class FeedForwardImpl : public nn::Module {
 public:
  explicit FeedForwardImpl(const ConformerOptions& options) {
    const int64_t hidden =
        options.feed_forward_width > 0 ? options.feed_forward_width : 4 * options.width;
    norm_ = register_module("norm", layer_norm(options.width));
    expand_ = register_module("expand", Linear(options.width, hidden));
    contract_ = register_module("contract", Linear(hidden, options.width));
  }

  at::Tensor half_added_to(const at::Tensor& x, double dropout) {
    return contract_->added_to(x, expand_->activated(norm_(x), dropout), 0.5, dropout);
  }

  void freeze(ops::Packing packing) {
    // The norm's bias is many times larger than what varies, and would use up an input's 8 bits. So
    // it joins the layer's own, before anything is rounded.
    expand_->bias.addmv_(expand_->weight, norm_->bias);
    norm_->bias.zero_();
    expand_->freeze(packing);
    contract_->freeze(packing);
  }

 private:
  nn::LayerNorm norm_{nullptr};
  Linear expand_{nullptr};
  Linear contract_{nullptr};
};
TORCH_MODULE(FeedForward);

// The layer on the rows of x that are no padding, through kernels where there are any.
at::Tensor normalize_valid(dp::SyncBatchNormImpl& layer, const at::Tensor& x,
                           const at::Tensor& padding) {
  if (!layer.is_training() || !ops::has_masked_norm_kernels({x, layer.weight, layer.bias})) {
    return layer.forward(x, padding.logical_not());
  }
  const dp::models::SharedMoments moments(
      dp::models::count_batch(layer, x),
      {ops::masked_moments(x, padding), dp::models::Moments::kOnDevice});
  const ops::MaskedRows rows{padding, moments.all().values, layer.options.eps()};
  const at::Tensor pull =
      x.requires_grad() ? moments.zero_sum(ops::moment_pull(x, rows)) : at::Tensor();
  return ops::masked_norm(x, layer.weight, layer.bias, pull, rows);
}

// The pointwise convolutions are Linear layers, which are faster on the CPU.
class ConvolutionImpl : public nn::Module {
 public:
  explicit ConvolutionImpl(const ConformerOptions& options) {
    const int64_t width = options.width;
    const int64_t kernel = options.kernel_size;
    norm_ = register_module("norm", layer_norm(width));
    expand_ = register_module("expand", Linear(width, 2 * width));
    depthwise_ = register_module(
        "depthwise", nn::Conv1d(nn::Conv1dOptions(width, width, kernel).groups(width).bias(false)));
    if (options.masked_batch_norm) {
      masked_norm_ = register_module("batch_norm", dp::SyncBatchNorm(nn::BatchNormOptions(width)));
    } else {
      stock_norm_ = register_module("batch_norm", nn::BatchNorm1d(width));
    }
    output_ = register_module("output", Linear(width, width));
  }

  at::Tensor added_to(const at::Tensor& x, const Frames& frames, double dropout) {
    at::Tensor y =
        frames.by_clip(expand_(norm_(x)), [&](const at::Tensor& clip, const at::Tensor& padding) {
          return ops::gated_depthwise_conv1d(clip, padding, depthwise_->weight);
        });
    // To BatchNorm every frame is a row, which spares two transpositions.
    y = y.flatten(0, 1);
    y = masked_norm_ ? normalize_valid(*masked_norm_, y, frames.padding.flatten()) : stock_norm_(y);
    return output_->added_to(x, ops::silu_dropout(y.view_as(x), 0), 1, dropout);
  }

  void freeze(ops::Packing packing) {
    expand_->freeze(packing);
    output_->freeze(packing);
  }

 private:
  nn::LayerNorm norm_{nullptr};
  Linear expand_{nullptr};
  nn::Conv1d depthwise_{nullptr};
  dp::SyncBatchNorm masked_norm_{nullptr};
  nn::BatchNorm1d stock_norm_{nullptr};
  Linear output_{nullptr};
};
TORCH_MODULE(Convolution);

}  // namespace

class Block : public nn::Module {
 public:
  explicit Block(const ConformerOptions& options) : dropout_(options.dropout) {
    first_half_ = register_module("feed_forward1", FeedForward(options));
    attention_norm_ = register_module("attention_norm", layer_norm(options.width));
    attention_ = register_module("attention", RelativeAttention(options.width, options.heads));
    convolution_ = register_module("convolution", Convolution(options));
    second_half_ = register_module("feed_forward2", FeedForward(options));
    norm_ = register_module("norm", layer_norm(options.width));
  }

  at::Tensor forward(at::Tensor x, const Frames& frames) {
    const double p = is_training() ? dropout_ : 0;
    x = first_half_->half_added_to(x, p);
    x = attention_->added_to(x, attention_norm_(x), frames, p);
    x = convolution_->added_to(x, frames, p);
    return norm_(second_half_->half_added_to(x, p));
  }

  void freeze(const Freezing& how, const at::Tensor& positions) {
    const auto load_and_freeze = [&](auto& part, const auto&... more) {
      how.load(*part);
      part->freeze(how.packing, more...);
    };
    load_and_freeze(first_half_);
    load_and_freeze(attention_, positions);
    load_and_freeze(convolution_);
    load_and_freeze(second_half_);
    how.load(*attention_norm_);
    how.load(*norm_);
  }

 private:
  FeedForward first_half_{nullptr};
  nn::LayerNorm attention_norm_{nullptr};
  RelativeAttention attention_{nullptr};
  Convolution convolution_{nullptr};
  FeedForward second_half_{nullptr};
  nn::LayerNorm norm_{nullptr};
  double dropout_;
};

ConformerBlocksImpl::ConformerBlocksImpl(const ConformerOptions& options) {
  for (int64_t i = 0; i < options.layers; ++i) {
    blocks_.push_back(register_module(std::to_string(i), std::make_shared<Block>(options)));
  }
}

at::Tensor ConformerBlocksImpl::forward_some(at::Tensor x, const at::Tensor& lengths, size_t begin,
                                             size_t end) {
  // Under autocast the input is bfloat16, but the residual sums should keep the weights' precision.
  if (at::autocast::is_autocast_enabled(x.device().type())) x = x.to(at::kFloat);
  const Frames frames{padding_mask(lengths, x.size(1)), relative_positions(x)};
  for (size_t i = begin; i < end; ++i) x = blocks_[i]->forward(x, frames);
  return x.masked_fill(frames.padding.unsqueeze(2), 0);
}

void ConformerBlocksImpl::freeze(const Freezing& how, const at::Tensor& positions) {
  // A thread reads a tensor while another packs one. More would only add to the peak memory.
  ops::cpu::share_out(std::ssize(blocks_), 4, [&](ops::cpu::NextPart next) {
    // The intra-op threads do not inherit the caller's modes.
    const c10::AutoGradMode no_grad(false);
    for (int64_t i = next(); i >= 0; i = next()) blocks_[i]->freeze(how, positions);
  });
}

at::Tensor ConformerBlocksImpl::forward_frozen(const at::Tensor& clips, at::IntArrayRef lengths) {
  const Frames frames{.padding = at::zeros({1, clips.size(0)}, at::kBool), .clips = lengths.vec()};
  at::Tensor x = clips.unsqueeze(0);
  for (const auto& block : blocks_) x = block->forward(x, frames);
  return x.squeeze(0);
}

}  // namespace tutti::asr::internal
