#include <torch/torch.h>

#include "tutti/benchmarks/stock/networks.h"

namespace stock_models {
namespace {

// A solution u(x, t) of Burgers' equation. In training it gives the equation's residual.
struct Burgers : nn::Module {
  explicit Burgers(int64_t width) : layers(register_module("layers", nn::Sequential())) {
    for (const int64_t in : {int64_t{2}, width, width, width}) {
      layers->push_back(nn::Linear(in, width));
      layers->push_back(nn::Tanh());
    }
    layers->push_back(nn::Linear(width, 1));
  }
  Tensor forward(const Tensor& points) {
    if (!is_training()) return layers->forward(points);
    const Tensor at = points.detach().requires_grad_();
    const auto slopes = [&](const Tensor& y) {
      return torch::autograd::grad({y.sum()}, {at}, {}, true, true)[0].chunk(2, 1);
    };
    const Tensor u = layers->forward(at);
    const auto first = slopes(u);
    return first[1] + u * first[0] - 0.01 * slopes(first[0])[0];
  }

  nn::Sequential layers;
};

}  // namespace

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

nn::Sequential pinn(int64_t width) { return nn::Sequential(Burgers(width)); }

}  // namespace stock_models
