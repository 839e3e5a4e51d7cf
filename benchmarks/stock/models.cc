#include "tutti/benchmarks/stock/models.h"

#include <torch/nn.h>

#include <array>
#include <iostream>
#include <stdexcept>
#include <string>
#include <utility>

namespace stock_models {
namespace {

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kClasses = 10;
constexpr int64_t kObservations = 17;

void add_conv(nn::Sequential& net, int64_t in, int64_t out, int64_t size, int64_t stride = 1,
              int64_t groups = 1) {
  net->push_back(nn::Conv2d(nn::Conv2dOptions(in, out, size)
                                .stride(stride)
                                .padding(size / 2)
                                .groups(groups)
                                .bias(false)));
  net->push_back(nn::BatchNorm2d(out));
}

struct Residual : nn::Module {
  Residual(nn::Sequential main, nn::Sequential side)
      : body(register_module("body", std::move(main))),
        shortcut(register_module("shortcut", std::move(side))) {}
  Tensor forward(const Tensor& x) {
    return body->forward(x) + (shortcut->is_empty() ? x : shortcut->forward(x));
  }

  nn::Sequential body, shortcut;
};

void add_image_head(nn::Sequential& net, int64_t channels) {
  net->push_back(nn::AdaptiveAvgPool2d(1));
  net->push_back(nn::Flatten());
  net->push_back(nn::Linear(channels, kClasses));
}

nn::Sequential resnet(int64_t width) {
  nn::Sequential net;
  add_conv(net, 3, width, 3);
  net->push_back(nn::ReLU());
  for (const int64_t stride : {1, 2, 2, 1}) {
    nn::Sequential body, shortcut;
    add_conv(body, width, width * stride, 3, stride);
    body->push_back(nn::ReLU());
    add_conv(body, width * stride, width * stride, 3);
    if (stride > 1) add_conv(shortcut, width, width * stride, 1, stride);
    net->push_back(Residual(body, shortcut));
    net->push_back(nn::ReLU());
    width *= stride;
  }
  add_image_head(net, width);
  return net;
}

nn::Sequential inverted_residuals(int64_t width) {
  nn::Sequential net;
  add_conv(net, 3, width, 3);
  net->push_back(nn::ReLU6());
  for (const int64_t stride : {1, 2, 1, 2, 1}) {
    nn::Sequential body;
    add_conv(body, width, 4 * width, 1);
    body->push_back(nn::ReLU6());
    add_conv(body, 4 * width, 4 * width, 3, stride, 4 * width);
    body->push_back(nn::ReLU6());
    add_conv(body, 4 * width, width * stride, 1);
    if (stride == 1) {
      net->push_back(Residual(body, nn::Sequential()));
    } else {
      net->extend(*body);
    }
    width *= stride;
  }
  add_image_head(net, width);
  return net;
}

struct Encoder : nn::Module {
  explicit Encoder(int64_t width)
      : layers(register_module(
            "layers",
            nn::TransformerEncoder(nn::TransformerEncoderOptions(
                nn::TransformerEncoderLayerOptions(width, 4).dim_feedforward(4 * width), 4)))) {}
  Tensor forward(const Tensor& x) { return layers(x.transpose(0, 1)).mean(0); }

  nn::TransformerEncoder layers;
};

nn::Sequential transformer(int64_t width) {
  return nn::Sequential(Encoder(width), nn::Linear(width, kClasses));
}

template <class Layers>
struct Recurrent : nn::Module {
  explicit Recurrent(Layers stack) : layers(register_module("layers", std::move(stack))) {}
  Tensor forward(const Tensor& x) { return std::get<0>(layers(x)).mean(1); }

  Layers layers;
};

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

nn::Sequential policy(int64_t width) {
  return nn::Sequential(nn::Linear(kObservations, width), nn::Tanh(), nn::Linear(width, width),
                        nn::Tanh(), nn::Linear(width, kClasses));
}

nn::Sequential mlp(int64_t width) {
  nn::Sequential net;
  for (int layer = 0; layer < 3; ++layer) {
    net->push_back(nn::Linear(width, width));
    net->push_back(nn::LayerNorm(nn::LayerNormOptions({width})));
    net->push_back(nn::GELU());
    net->push_back(nn::Dropout(0.1));
  }
  net->push_back(nn::Linear(width, kClasses));
  return net;
}

Task task(nn::Sequential (*make)(int64_t), int64_t width, at::IntArrayRef shape) {
  return {[=] { return make(width); }, torch::randn(shape),
          torch::randint(kClasses, {shape[0]}, torch::kLong)};
}

}  // namespace

Task make_task(std::string_view family, std::string_view size) {
  if (size != "small" && size != "medium" && size != "large") {
    throw std::invalid_argument("there is no size '" + std::string(size) + "'");
  }
  const auto by_size = [&](int64_t small, int64_t medium, int64_t large) {
    return size == "small" ? small : (size == "medium" ? medium : large);
  };
  torch::manual_seed(0);
  const int64_t side = by_size(28, 32, 56);
  const std::array<int64_t, 4> images{by_size(10, 32, 12), 3, side, side};
  if (family == "resnet") return task(resnet, by_size(20, 32, 64), images);
  if (family == "inverted_residuals") return task(inverted_residuals, by_size(12, 24, 32), images);
  if (family == "transformer") {
    const int64_t width = by_size(72, 192, 384);
    return task(transformer, width, {by_size(10, 16, 4), by_size(25, 64, 256), width});
  }
  if (family == "lstm") {
    const int64_t width = by_size(100, 256, 512);
    return task(lstm, width, {by_size(10, 32, 24), by_size(35, 48, 50), width});
  }
  if (family == "gru") {
    const int64_t width = by_size(64, 128, 256);
    return task(gru, width, {by_size(10, 32, 24), by_size(35, 48, 50), width});
  }
  if (family == "policy") {
    return task(policy, by_size(32, 64, 256), {by_size(64, 256, 1024), kObservations});
  }
  if (family == "mlp") {
    const int64_t width = by_size(300, 1024, 2048);
    return task(mlp, width, {by_size(50, 256, 128), width});
  }
  throw std::invalid_argument("there is no family '" + std::string(family) + "'");
}

void serve(const nn::Module& net, const std::function<void()>& step) {
  int64_t parameters = 0;
  for (const Tensor& weight : net.parameters()) parameters += weight.numel();
  std::cout << parameters << '\n' << std::flush;
  for (int steps = 0; std::cin >> steps;) {
    for (int i = 0; i < steps; ++i) step();
    std::cout << steps << '\n' << std::flush;
  }
}

}  // namespace stock_models
