#include <torch/torch.h>

#include <utility>

#include "tutti/benchmarks/stock/networks.h"

namespace stock_models {
namespace {

struct Encoder : nn::Module {
  explicit Encoder(int64_t width)
      : layers(register_module(
            "layers",
            nn::TransformerEncoder(nn::TransformerEncoderOptions(
                nn::TransformerEncoderLayerOptions(width, 4).dim_feedforward(4 * width), 4)))) {}
  Tensor forward(const Tensor& x) { return layers(x.transpose(0, 1)).mean(0); }

  nn::TransformerEncoder layers;
};

template <class Layers>
struct Recurrent : nn::Module {
  explicit Recurrent(Layers stack) : layers(register_module("layers", std::move(stack))) {}
  Tensor forward(const Tensor& x) { return std::get<0>(layers(x)).mean(1); }

  Layers layers;
};

struct DilatedBlock : nn::Module {
  DilatedBlock(int64_t width, int64_t dilation)
      : filter(register_module(
            "filter",
            nn::Conv1d(
                nn::Conv1dOptions(width, 2 * width, 3).dilation(dilation).padding(dilation)))),
        mix(register_module("mix", nn::Conv1d(width, width, 1))) {}
  Tensor forward(const Tensor& x) {
    const auto halves = filter(x).chunk(2, 1);
    return x + mix(halves[0].tanh() * halves[1].sigmoid());
  }

  nn::Conv1d filter, mix;
};

struct DecoderBlock : nn::Module {
  explicit DecoderBlock(int64_t width)
      : expand(
            register_module("expand", nn::Sequential(nn::LayerNorm(nn::LayerNormOptions({width})),
                                                     nn::Linear(width, 3 * width)))),
        project(register_module("project", nn::Linear(width, width))),
        mlp(register_module("mlp", nn::Sequential(nn::LayerNorm(nn::LayerNormOptions({width})),
                                                  nn::Linear(width, 4 * width), nn::GELU(),
                                                  nn::Linear(4 * width, width)))) {}
  Tensor forward(Tensor x) {
    constexpr int64_t kHeads = 4;
    const auto parts =
        expand->forward(x).unflatten(2, {3 * kHeads, -1}).transpose(1, 2).chunk(3, 1);
    const Tensor mixed = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0,
                                                             /*is_causal=*/true);
    x = x + project(mixed.transpose(1, 2).flatten(2));
    return x + mlp->forward(x);
  }

  nn::Sequential expand;
  nn::Linear project;
  nn::Sequential mlp;
};

}  // namespace

nn::Sequential transformer(int64_t width) {
  return nn::Sequential(Encoder(width), nn::Linear(width, kClasses));
}

nn::Sequential lstm(int64_t width) {
  const auto options = nn::LSTMOptions(width, width).num_layers(2).batch_first(true);
  Recurrent body{nn::LSTM(options)};
  return nn::Sequential(std::move(body), nn::Linear(width, kClasses));
}

nn::Sequential gru(int64_t width) {
  const auto options =
      nn::GRUOptions(width, width).num_layers(2).bidirectional(true).batch_first(true);
  Recurrent body{nn::GRU(options)};
  return nn::Sequential(std::move(body), nn::Linear(2 * width, kClasses));
}

nn::Sequential dilated(int64_t width) {
  nn::Sequential net(nn::Conv1d(1, width, 1));
  for (int64_t dilation = 1; dilation <= 32; dilation *= 2)
    net->push_back(DilatedBlock(width, dilation));
  net->push_back(nn::Conv1d(width, 1, 1));
  return net;
}

nn::Sequential decoder(int64_t width) {
  return nn::Sequential(nn::Embedding(vocabulary(width), width), DecoderBlock(width),
                        DecoderBlock(width), nn::LayerNorm(nn::LayerNormOptions({width})),
                        nn::Linear(width, vocabulary(width)));
}

}  // namespace stock_models
