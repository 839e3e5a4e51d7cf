#include "tutti/tests/property/network.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/torch.h>

#include <random>
#include <string>

#include "tutti/dp/checkpoint.h"

namespace tutti::testing::property {
namespace {

namespace nn = torch::nn;
using at::Tensor;
using Step = Network::Step;

Tensor run_steps(const std::vector<Step>& steps, Tensor x) {
  for (const auto& step : steps) x = step(x);
  return x;
}

template <class Layer>
Step residual(Layer layer) {
  return [layer = std::move(layer)](const Tensor& x) mutable { return x + layer(x).tanh(); };
}

template <class Layer>
Layer add_layer(Network& net, std::mt19937& random, Layer layer) {
  net.register_module(std::to_string(net.children().size()), layer);
  if (random() % 6 == 0) {
    for (auto& parameter : layer->parameters()) parameter.requires_grad_(false);
  }
  return layer;
}

nn::BatchNorm1d draw_batch_norm(std::mt19937& random) {
  return nn::BatchNorm1d(nn::BatchNormOptions(kWidth).affine(random() % 2 == 0));
}

torch::jit::Module& script() {
  static torch::jit::Module module = [] {
    torch::jit::Module made("Norm");
    made.define(R"(
      def forward(self, x, weight, mean, variance, training: bool):
          y = torch.batch_norm(x, weight, None, mean, variance, training, 0.1, 1e-5, False)
          return torch.tanh(y * 2 + 1) * 3 - 1
    )");
    return made;
  }();
  return module;
}

struct ScriptLayer : nn::Module {
  Tensor forward(const Tensor& x, bool runs_script) {
    if (runs_script) return script().forward({x, weight, mean, variance, is_training()}).toTensor();
    const auto y =
        torch::batch_norm(x, weight, {}, mean, variance, is_training(), 0.1, 1e-5, false);
    return (y * 2 + 1).tanh() * 3 - 1;
  }

  Tensor weight = register_parameter("weight", torch::linspace(0.2, 0.5, kWidth));
  Tensor mean = register_buffer("mean", torch::zeros({kWidth}));
  Tensor variance = register_buffer("variance", torch::ones({kWidth}));
};

// Its result is a view too.
Step writing_to_views(nn::Linear linear) {
  return [linear](const Tensor& x) mutable {
    const auto y = x.transpose(0, 1).clone();
    y.narrow(0, 1, 2).mul_(linear(x).transpose(0, 1).narrow(0, 0, 2).sigmoid());
    y.select(2, 1).add_(linear->bias[0]).sin_();
    return y.transpose(0, 1);
  };
}

void draw_layer(Network& net, std::mt19937& random, const NetworkOptions& options) {
  const auto add = [&](const auto& layer) { return add_layer(net, random, layer); };
  const auto use = [&](const auto& layer) { net.steps.push_back(residual(layer)); };
  switch (random() % 11) {
    case 0:
      return use(add(nn::Linear(kFrames, kFrames)));
    case 1:
      return use(add(nn::Conv1d(nn::Conv1dOptions(kWidth, kWidth, 3).padding(1).groups(2))));
    case 2:
    case 3:
      return use(add(draw_batch_norm(random)));
    case 4:
      return use(add(nn::LayerNorm(nn::LayerNormOptions({kFrames}))));
    case 5:
      return use(add(nn::GroupNorm(2, kWidth)));
    case 6:
      add(nn::Linear(2, 2));
      return;
    case 7:
      if (!net.steps.empty()) net.steps.push_back(net.steps[random() % net.steps.size()]);
      return;
    case 8:
      if (options.twice_differentiable) return;
      return use([gru = add(nn::GRU(nn::GRUOptions(kFrames, kFrames).batch_first(true)))](
                     const Tensor& x) mutable {
        gru->train();  // cuDNN has no backward in eval mode.
        return std::get<0>(gru(x));
      });
    case 9:
      return net.steps.push_back(writing_to_views(add(nn::Linear(kFrames, kFrames))));
    default:
      return use([](const Tensor& x) { return x.matmul(x.transpose(1, 2)).softmax(2).matmul(x); });
  }
}

// Makes one step of a run of them. Blocks nest when a later run covers an earlier one.
void draw_block(std::vector<Step>& steps, std::mt19937& random, bool checkpoint) {
  const auto first = steps.begin() + static_cast<int64_t>(random() % steps.size());
  const auto last = first + 1 + static_cast<int64_t>(random() % (steps.end() - first));
  const Step block = [inner = std::vector(first, last)](const Tensor& x) {
    return run_steps(inner, x);
  };
  *first = checkpoint ? [block](const Tensor& x) { return dp::checkpoint(block, x); } : block;
  steps.erase(first + 1, last);
}

}  // namespace

Network::Network(const NetworkOptions& options) {
  std::mt19937 random(options.seed);
  torch::manual_seed(options.seed);
  gain = register_parameter("gain", torch::ones({kFrames}));
  for (size_t depth = 1 + random() % 5; depth > 0; --depth) draw_layer(*this, random, options);
  if (options.needs_batch_norm) {
    const auto place = steps.begin() + static_cast<int64_t>(random() % (steps.size() + 1));
    steps.insert(place, residual(add_layer(*this, random, draw_batch_norm(random))));
  }
  if (options.has_script_layer) {
    steps.push_back(residual(
        [layer = register_module("script", std::make_shared<ScriptLayer>()),
         runs = options.runs_script](const Tensor& x) { return layer->forward(x, runs); }));
  }
  for (size_t blocks = steps.empty() ? 0 : random() % 4; blocks > 0; --blocks)
    draw_block(steps, random, options.checkpoints);
  to(torch::kDouble);
}

void warm_script() {
  ScriptLayer layer;
  layer.to(torch::kDouble);
  // A wrapper leaves a plain graph, which TorchScript would keep to.
  script().get_method("forward").get_executor().debugFlushCompilationCache();
  for (int run = 0; run < 3; ++run)
    layer.forward(torch::ones({2, kWidth, kFrames}, torch::kDouble), /*runs_script=*/true);
}

Tensor Network::forward(const Tensor& x) { return run_steps(steps, x) * gain; }

}  // namespace tutti::testing::property
