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

  explicit Importer(const io::SafetensorsFile& file) : file_(file), left_(file.outline()) {}

  void move_layer(const std::string& from, const std::string& to) {
    const int64_t outputs = rows_of(from + ".weight");
    move(from + ".weight", to + ".weight");
    // Pointwise convolutions are Linear layers here.
    Lazy& weight = result_.ours[to + ".weight"];
    weight = [read = weight] {
      const at::Tensor whole = read();
      return whole.dim() == 3 ? whole.squeeze(2) : whole;
    };
    result_.ours[to + ".bias"] = take_bias(from, outputs, to + ".bias");
  }

  void move_block(const std::string& from, const std::string& to, int64_t width) {
    for (const auto& [their, our] : kLayers) move_layer(from + their, to + our);
    for (const auto& [their, our] : kTensors) move(from + their, to + our);
    const std::string joint = to + "attention.query_key_value.";
    std::vector<Lazy> weights;
    std::vector<Lazy> biases;
    for (const char* part : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}) {
      const int64_t first = width * std::ssize(weights);
      weights.push_back(take(from + part + ".weight", {width, width}, joint + "weight", first));
      biases.push_back(take_bias(from + part, width, joint + "bias", first));
    }
    result_.ours[joint + "weight"] = joined(weights);
    result_.ours[joint + "bias"] = joined(biases);
    // A bias just before BatchNorm only shifts the mean.
    move_with_bias(from + "conv.norm.running_mean", from + "conv.depthwise_conv", -1, width,
                   to + "convolution.batch_norm.running_mean");
    const std::string counter = from + "conv.norm.num_batches_tracked";
    if (left_.contains(counter)) take(counter);
    result_.ours[to + "convolution.batch_norm.num_batches_tracked"] = [] {
      return at::zeros({}, at::kLong);
    };
  }

  void move_transducer(int64_t width, int64_t layers) {
    move("decoder.embedding.weight", "transducer.embedding.weight");
    for (int64_t layer = 0; layer < layers; ++layer) {
      for (const char* part : {"weight_ih_l", "weight_hh_l", "bias_ih_l", "bias_hh_l"}) {
        const std::string name = "lstm." + (part + std::to_string(layer));
        move("decoder." + name, "transducer." + name);
      }
    }
    move("encoder_projector.weight", "transducer.from_encoder.weight");
    move("decoder.decoder_projector.weight", "transducer.from_predictor.weight");
    // The joint network adds the two projections.
    move_with_bias("encoder_projector.bias", "decoder.decoder_projector", 1, width,
                   "transducer.from_encoder.bias");
    move_layer("joint.head", "transducer.output");
  }

  ParakeetWeights finish() {
    if (left_.empty()) return std::move(result_);
    throw std::runtime_error("'" + left_.begin()->first + "' is not part of the model");
  }

 private:
  static Lazy joined(const std::vector<Lazy>& parts) {
    return [parts] {
      std::vector<at::Tensor> tensors;
      for (const Lazy& read : parts) tensors.push_back(read());
      return at::cat(tensors);
    };
  }

  void move(const std::string& from, const std::string& to) {
    result_.ours[to] = take(from, {}, to);
  }

  // Ours is theirs plus `sign` times a layer's bias, which then goes back unchanged.
  void move_with_bias(const std::string& from, const std::string& layer, int sign, int64_t size,
                      const std::string& to) {
    const Lazy read = take(from, {size}), bias = take_bias(layer, size);
    result_.ours[to] = [=] { return read().to(at::kFloat).add(bias().to(at::kFloat), sign); };
    result_.theirs[from] = [=](const io::NamedTensors& ours) {
      return ours.at(to).cpu().sub(bias().to(at::kFloat), sign);
    };
  }

  // 0 if there is no such matrix.
  int64_t rows_of(const std::string& name) const {
    const auto item = left_.find(name);
    return item == left_.end() || item->second.dim() == 0 ? 0 : item->second.size(0);
  }

  // It goes back as the rows of our tensor `ours` from `first` on, or without one as it is.
  Lazy take(const std::string& name, at::IntArrayRef shape = {}, const std::string& ours = "",
            int64_t first = 0) {
    const auto item = left_.extract(name);
    if (!item) throw std::runtime_error("'" + name + "' is missing");
    if (!shape.empty() && item.mapped().sizes() != shape) {
      throw std::runtime_error(
          c10::str("'", name, "' has shape ", item.mapped().sizes(), ", not ", shape));
    }
    Lazy read = [file = file_, name] { return file.read(name); };
    result_.theirs[name] = [=, sizes = item.mapped().sizes().vec()](const io::NamedTensors& state) {
      return ours.empty() ? read() : state.at(ours).narrow(0, first, sizes[0]).view(sizes);
    };
    return read;
  }

  // Some models are trained without biases.
  Lazy take_bias(const std::string& layer, int64_t size, const std::string& ours = "",
                 int64_t first = 0) {
    if (left_.contains(layer + ".bias")) return take(layer + ".bias", {size}, ours, first);
    if (!ours.empty()) result_.absent.insert(ours);
    return [size] { return at::zeros({size}); };
  }

  io::SafetensorsFile file_;
  io::NamedTensors left_;
  ParakeetWeights result_;
};

}  // namespace

ParakeetWeights import_parakeet(const io::SafetensorsFile& file, const ModelConfig& config) {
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
