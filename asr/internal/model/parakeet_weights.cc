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
  using Lazy = LazyTensors::mapped_type;

  explicit Importer(const io::SafetensorsFile& file) : file_(file), theirs_(file.outline()) {}

  void move_layer(const std::string& from, const std::string& to) {
    const int64_t outputs = rows_of(from + ".weight");
    ours_[to + ".weight"] = [read = take(from + ".weight")] {
      // Pointwise convolutions are Linear layers here.
      const at::Tensor weight = read();
      return weight.dim() == 3 ? weight.squeeze(2) : weight;
    };
    ours_[to + ".bias"] = take_bias(from, outputs);
  }

  void move_block(const std::string& from, const std::string& to, int64_t width) {
    for (const auto& [their, our] : kLayers) move_layer(from + their, to + our);
    for (const auto& [their, our] : kTensors) ours_[to + our] = take(from + their);
    std::vector<Lazy> weights;
    std::vector<Lazy> biases;
    for (const char* part : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}) {
      weights.push_back(take(from + part + ".weight", {width, width}));
      biases.push_back(take_bias(from + part, width));
    }
    ours_[to + "attention.query_key_value.weight"] = joined(weights);
    ours_[to + "attention.query_key_value.bias"] = joined(biases);
    // A bias just before BatchNorm only shifts the mean.
    ours_[to + "convolution.batch_norm.running_mean"] =
        sum(take(from + "conv.norm.running_mean", {width}),
            take_bias(from + "conv.depthwise_conv", width), -1);
    theirs_.erase(from + "conv.norm.num_batches_tracked");
    ours_[to + "convolution.batch_norm.num_batches_tracked"] = [] {
      return at::zeros({}, at::kLong);
    };
  }

  void move_transducer(int64_t width, int64_t layers) {
    ours_["transducer.embedding.weight"] = take("decoder.embedding.weight");
    for (int64_t layer = 0; layer < layers; ++layer) {
      for (const char* part : {"weight_ih_l", "weight_hh_l", "bias_ih_l", "bias_hh_l"}) {
        const std::string name = "lstm." + (part + std::to_string(layer));
        ours_["transducer." + name] = take("decoder." + name);
      }
    }
    ours_["transducer.from_encoder.weight"] = take("encoder_projector.weight");
    ours_["transducer.from_predictor.weight"] = take("decoder.decoder_projector.weight");
    // The joint network adds the two projections.
    ours_["transducer.from_encoder.bias"] = sum(take_bias("encoder_projector", width),
                                                take_bias("decoder.decoder_projector", width), 1);
    move_layer("joint.head", "transducer.output");
  }

  LazyTensors finish() {
    if (theirs_.empty()) return std::move(ours_);
    throw std::runtime_error("'" + theirs_.begin()->first + "' is not part of the model");
  }

 private:
  static Lazy joined(const std::vector<Lazy>& parts) {
    return [parts] {
      std::vector<at::Tensor> tensors;
      for (const Lazy& read : parts) tensors.push_back(read());
      return at::cat(tensors);
    };
  }

  static Lazy sum(const Lazy& a, const Lazy& b, int sign) {
    return [=] { return a().to(at::kFloat).add(b().to(at::kFloat), sign); };
  }

  // 0 if there is no such matrix.
  int64_t rows_of(const std::string& name) const {
    const auto item = theirs_.find(name);
    return item == theirs_.end() || item->second.dim() == 0 ? 0 : item->second.size(0);
  }

  Lazy take(const std::string& name, at::IntArrayRef shape = {}) {
    const auto item = theirs_.extract(name);
    if (!item) throw std::runtime_error("'" + name + "' is missing");
    if (shape.empty() || item.mapped().sizes() == shape) {
      return [file = file_, name] { return file.read(name); };
    }
    throw std::runtime_error(
        c10::str("'", name, "' has shape ", item.mapped().sizes(), ", not ", shape));
  }

  // Some models are trained without biases.
  Lazy take_bias(const std::string& layer, int64_t size) {
    if (theirs_.contains(layer + ".bias")) return take(layer + ".bias", {size});
    return [size] { return at::zeros({size}); };
  }

  io::SafetensorsFile file_;
  io::NamedTensors theirs_;
  LazyTensors ours_;
};

}  // namespace

LazyTensors import_parakeet(const io::SafetensorsFile& file, const ModelConfig& config) {
  Importer importer(file);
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
  if (config.head == HeadKind::kCtc) {
    importer.move_layer("ctc_head", "ctc.output");
  } else {
    importer.move_transducer(config.decoder_width, config.design.layers);
  }
  return importer.finish();
}

}  // namespace tutti::asr::internal
