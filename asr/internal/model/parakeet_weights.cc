#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/asr/internal/model/parakeet.h"

namespace tutti::asr::internal {
namespace {

// Within a block: their name, then ours.
using NamePair = std::pair<const char*, const char*>;

constexpr auto kLayers = std::to_array<NamePair>({
    {"norm_feed_forward1", "feed_forward1.norm"},
    {"feed_forward1.linear1", "feed_forward1.expand"},
    {"feed_forward1.linear2", "feed_forward1.contract"},
    {"norm_self_att", "attention_norm"},
    {"self_attn.o_proj", "attention.output"},
    {"norm_conv", "convolution.norm"},
    {"conv.pointwise_conv1", "convolution.expand"},
    {"conv.norm", "convolution.batch_norm"},
    {"conv.pointwise_conv2", "convolution.output"},
    {"norm_feed_forward2", "feed_forward2.norm"},
    {"feed_forward2.linear1", "feed_forward2.expand"},
    {"feed_forward2.linear2", "feed_forward2.contract"},
    {"norm_out", "norm"},
});

constexpr auto kTensors = std::to_array<NamePair>({
    {"self_attn.relative_k_proj.weight", "attention.position.weight"},
    {"self_attn.bias_u", "attention.content_bias"},
    {"self_attn.bias_v", "attention.position_bias"},
    {"conv.depthwise_conv.weight", "convolution.depthwise.weight"},
    {"conv.norm.running_var", "convolution.batch_norm.running_var"},
});

class Importer {
 public:
  explicit Importer(io::NamedTensors theirs) : theirs_(std::move(theirs)) {}

  void move_layer(const std::string& from, const std::string& to) {
    const at::Tensor weight = take(from + ".weight");
    // Pointwise convolutions are Linear layers here.
    ours_[to + ".weight"] = weight.dim() == 3 ? weight.squeeze(2) : weight;
    ours_[to + ".bias"] = take_bias(from, weight.dim() > 0 ? weight.size(0) : 0);
  }

  void move_block(const std::string& from, const std::string& to, int64_t width) {
    for (const auto& [their, our] : kLayers) move_layer(from + their, to + our);
    for (const auto& [their, our] : kTensors) ours_[to + our] = take(from + their);
    std::vector<at::Tensor> weights;
    std::vector<at::Tensor> biases;
    for (const char* part : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}) {
      weights.push_back(take(from + part + ".weight", {width, width}));
      biases.push_back(take_bias(from + part, width));
    }
    ours_[to + "attention.query_key_value.weight"] = at::cat(weights);
    ours_[to + "attention.query_key_value.bias"] = at::cat(biases);
    // A bias just before BatchNorm only shifts the mean.
    ours_[to + "convolution.batch_norm.running_mean"] =
        take(from + "conv.norm.running_mean", {width}).to(at::kFloat) -
        take_bias(from + "conv.depthwise_conv", width);
    theirs_.erase(from + "conv.norm.num_batches_tracked");
    ours_[to + "convolution.batch_norm.num_batches_tracked"] = at::zeros({}, at::kLong);
  }

  io::NamedTensors finish() {
    if (theirs_.empty()) return std::move(ours_);
    throw std::runtime_error("'" + theirs_.begin()->first + "' is not part of the model");
  }

 private:
  at::Tensor take(const std::string& name, at::IntArrayRef shape = {}) {
    const auto item = theirs_.extract(name);
    if (!item) throw std::runtime_error("'" + name + "' is missing");
    if (shape.empty() || item.mapped().sizes() == shape) return item.mapped();
    throw std::runtime_error(
        c10::str("'", name, "' has shape ", item.mapped().sizes(), ", not ", shape));
  }

  // Some models are trained without biases.
  at::Tensor take_bias(const std::string& layer, int64_t size) {
    return theirs_.contains(layer + ".bias") ? take(layer + ".bias", {size}) : at::zeros({size});
  }

  io::NamedTensors theirs_;
  io::NamedTensors ours_;
};

}  // namespace

io::NamedTensors import_parakeet(io::NamedTensors theirs, const ModelConfig& config) {
  Importer importer(std::move(theirs));
  const auto numbered = [](const char* name, int64_t number) {
    return std::string("encoder.") + name + std::to_string(number);
  };
  // Their list counts the activations too.
  importer.move_layer(numbered("subsampling.layers.", 0), numbered("subsampling.strided", 0));
  for (int64_t stage = 1; (int64_t{1} << stage) < config.encoder.subsampling_factor; ++stage) {
    importer.move_layer(numbered("subsampling.layers.", 3 * stage - 1),
                        numbered("subsampling.strided", stage));
    importer.move_layer(numbered("subsampling.layers.", 3 * stage),
                        numbered("subsampling.pointwise", stage));
  }
  importer.move_layer("encoder.subsampling.linear", "encoder.subsampling.projection");
  for (int64_t layer = 0; layer < config.encoder.layers; ++layer) {
    importer.move_block(numbered("layers.", layer) + ".", numbered("blocks.", layer) + ".",
                        config.encoder.width);
  }
  importer.move_layer("ctc_head", "ctc.output");
  return importer.finish();
}

}  // namespace tutti::asr::internal
