#include "tutti/benchmarks/nas/width_space.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <array>
#include <cstddef>
#include <utility>

namespace tutti::benchmarks {
namespace {

namespace nn = torch::nn;

constexpr std::array<int64_t, 7> kWidest = {128, 768, 768, 768, 256, 1536, 1024};
constexpr int64_t kQuarters = 4, kSide = 32, kClasses = 10;

// With BatchNorm after it.
struct Conv {
  int64_t inputs, outputs, size = 1, stride = 1, groups = 1;
  bool relu = true;
};

struct Plan {
  std::vector<Conv> convs;
  bool adds_input = false;
  bool classifies = false;
};

std::vector<Plan> plans_for(const nas::Choices& choices) {
  std::array<int64_t, kWidest.size()> c{};
  for (size_t i = 0; i < c.size(); ++i) c[i] = kWidest[i] * (choices[i] + 1) / kQuarters;
  const auto inverted = [](int64_t inputs, int64_t hidden, int64_t outputs, int64_t stride) {
    return Plan{{{inputs, hidden},
                 {hidden, hidden, 3, stride, hidden},
                 {.inputs = hidden, .outputs = outputs, .relu = false}},
                stride == 1};
  };
  return {{.convs = {{3, c[0], 3, 2}}},  inverted(c[0], c[1], c[0], 1),
          inverted(c[0], c[2], c[0], 1), inverted(c[0], c[3], c[4], 2),
          inverted(c[4], c[5], c[4], 1), {.convs = {{c[4], c[6]}}, .classifies = true}};
}

// Has the weights of one plan, and runs any narrower one with their first channels.
class Block : public nn::Module {
 public:
  explicit Block(Plan plan) : plan_(std::move(plan)) {
    for (const Conv& conv : plan_.convs) {
      const auto options =
          nn::Conv2dOptions(conv.inputs, conv.outputs, conv.size).groups(conv.groups).bias(false);
      convs_.push_back(register_module(c10::str("conv", convs_.size()), nn::Conv2d(options)));
      norms_.push_back(
          register_module(c10::str("norm", norms_.size()), nn::BatchNorm2d(conv.outputs)));
    }
    if (plan_.classifies)
      linear_ = register_module("linear", nn::Linear(plan_.convs.back().outputs, kClasses));
  }

  at::Tensor forward(const at::Tensor& input) { return run(input, plan_); }

  at::Tensor run(const at::Tensor& input, const Plan& plan) {
    at::Tensor x = input;
    for (size_t i = 0; i < convs_.size(); ++i) {
      const Conv& conv = plan.convs[i];
      const auto first = [&](const at::Tensor& all) { return all.narrow(0, 0, conv.outputs); };
      x = at::conv2d(x,
                     first(convs_[i]->weight).narrow(1, 0, conv.inputs / conv.groups).contiguous(),
                     {}, conv.stride, conv.size / 2, 1, conv.groups);
      const nn::BatchNorm2d& norm = norms_[i];
      x = at::batch_norm(x, first(norm->weight), first(norm->bias), first(norm->running_mean),
                         first(norm->running_var), is_training(), 0.1, 1e-5, true);
      if (conv.relu) x = x.relu_();
    }
    if (!plan.classifies) return plan.adds_input ? x + input : x;
    return at::linear(x.mean({2, 3}), linear_->weight.narrow(1, 0, x.size(1)), linear_->bias);
  }

 private:
  Plan plan_;
  std::vector<nn::Conv2d> convs_;
  std::vector<nn::BatchNorm2d> norms_;
  nn::Linear linear_ = nullptr;
};

class WidestNetwork : public nas::SharedWeights {
 public:
  WidestNetwork() {
    for (const Plan& plan : plans_for(nas::Choices(kWidest.size(), kQuarters - 1)))
      blocks_.push_back(
          register_module(c10::str("block", blocks_.size()), std::make_shared<Block>(plan)));
  }

  at::Tensor forward(const at::Tensor& images, const nas::Choices& choices) override {
    at::Tensor x = images.contiguous();
    for (size_t i = 0; const Plan& plan : plans_for(choices)) x = blocks_[i++]->run(x, plan);
    return x;
  }

 private:
  std::vector<std::shared_ptr<Block>> blocks_;
};

}  // namespace

std::vector<int64_t> WidthSpace::options() const {
  std::vector<int64_t> counts(kWidest.size(), kQuarters);
  return counts;
}

std::vector<nas::Layer> WidthSpace::layers(const nas::Choices& choices) const {
  std::vector<nas::Layer> layers;
  for (int64_t side = kSide; const Plan& plan : plans_for(choices)) {
    const int64_t inputs = plan.convs[0].inputs;
    nas::Layer layer{.name = c10::str("block", layers.size(), "_", inputs),
                     .multiply_adds = plan.classifies ? plan.convs[0].outputs * kClasses : 0,
                     .input = {inputs, side, side},
                     .make = [plan] { return nn::Sequential(Block(plan)); }};
    for (const Conv& conv : plan.convs) {
      side /= conv.stride;
      layer.name += c10::str("_", conv.outputs);
      layer.multiply_adds +=
          side * side * conv.outputs * conv.inputs / conv.groups * conv.size * conv.size;
    }
    layers.push_back(std::move(layer));
  }
  return layers;
}

std::shared_ptr<nas::SharedWeights> WidthSpace::supernet() const {
  return std::make_shared<WidestNetwork>();
}

std::string WidthSpace::genotype(const nas::Choices& choices) const {
  std::string digits;
  for (const int64_t choice : choices) digits += std::to_string(choice + 1);
  return digits;
}

}  // namespace tutti::benchmarks
