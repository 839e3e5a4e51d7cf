#include "tutti/nas/cell_space.h"

#include <absl/strings/str_cat.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "tutti/nas/internal/model/backbone.h"
#include "tutti/nas/internal/model/sampling.h"
#include "tutti/nas/network.h"

namespace tutti::nas {
namespace {

class CellWeightsByChoice : public SharedWeights {
 public:
  CellWeightsByChoice(CellSpace space, const SupernetOptions& options)
      : space_(std::move(space)), supernet_(register_module("supernet", Supernet(options))) {}

  at::Tensor forward(const at::Tensor& images, const Choices& choices) override {
    return supernet_->forward(images, space_.cells(choices));
  }

 private:
  CellSpace space_;
  Supernet supernet_;
};

// One operation with its BatchNorm, on images [B, H, W, C].
class LoneOperation : public torch::nn::Module {
 public:
  explicit LoneOperation(const std::shared_ptr<internal::Operation>& operation)
      : operation_(register_module("operation", operation)) {}

  at::Tensor forward(const at::Tensor& x) {
    internal::Normalizer normalizer(is_training());
    return internal::weighted_sum({{operation_.get(), x}}, {}, normalizer);
  }

 private:
  std::shared_ptr<internal::Operation> operation_;
};

// For each pixel of the output.
int64_t multiply_adds_of(Op op, int64_t channels, int64_t stride) {
  const auto separable = [&](int64_t size) { return channels * (size * size + channels); };
  switch (op) {
    case Op::kSepConv3x3:
      return 2 * separable(3);
    case Op::kSepConv5x5:
      return 2 * separable(5);
    case Op::kDilConv3x3:
      return separable(3);
    case Op::kDilConv5x5:
      return separable(5);
    case Op::kSkipConnect:
      return stride == 1 ? 0 : channels * channels;
    default:
      return 0;
  }
}

// Those of an operation that is built from `arguments`.
template <class... Arguments>
auto maker_of(Arguments... arguments) {
  return [=] {
    return torch::nn::Sequential(
        LoneOperation(std::make_shared<internal::Operation>(arguments..., internal::Role::kFinal)));
  };
}

}  // namespace

std::vector<Layer> layers_of(const Genotype& genotype, const Shape& shape, int64_t height,
                             int64_t width) {
  namespace nn = torch::nn;
  genotype.check();
  const std::vector<internal::CellPlan> plans = internal::plan_cells(
      shape, std::ssize(genotype.normal.concat), std::ssize(genotype.reduce.concat));
  // [H, W, C] after the stem and that many reductions.
  const auto size = [&](int64_t reductions, int64_t channels) {
    const ops::Geometry shrink{.stride = shape.stem_stride << reductions};
    return std::vector{shrink.outputs(height), shrink.outputs(width), channels};
  };
  const auto pixels = [&](int64_t reductions) {
    return size(reductions, 0)[0] * size(reductions, 0)[1];
  };
  const int64_t stem = plans[0].inputs[0], features = plans.back().outputs;
  std::vector<Layer> layers;
  layers.push_back({"stem",
                    pixels(0) * stem * shape.input_channels * 9,
                    {shape.input_channels, height, width},
                    [=] {
                      return nn::Sequential(
                          nn::Conv2d(nn::Conv2dOptions(shape.input_channels, stem, 3)
                                         .stride(shape.stem_stride)
                                         .padding(1)
                                         .bias(false)),
                          nn::BatchNorm2d(stem));
                    }});
  // `reductions` counts those up to the layer's output.
  const auto add = [&](std::string_view kind, int64_t inputs, int64_t outputs, int64_t stride,
                       int64_t reductions, int64_t for_a_pixel, auto make) {
    const std::vector<int64_t> input = size(reductions - (stride - 1), inputs);
    layers.push_back({absl::StrCat(kind, " ", input[0], "x", input[1], "x", inputs, " to ", outputs,
                                   " stride ", stride),
                      pixels(reductions) * for_a_pixel, input, make});
  };
  for (const internal::CellPlan& plan : plans) {
    for (const int64_t state : {0, 1}) {
      const int64_t inputs = plan.inputs[state], stride = state == 0 ? plan.older_stride : 1;
      add("adapter", inputs, plan.channels, stride, plan.reductions - (plan.reduces ? 1 : 0),
          inputs * plan.channels, maker_of(inputs, plan.channels, stride));
    }
    for (const auto [op, source] : (plan.reduces ? genotype.reduce : genotype.normal).inputs) {
      const int64_t stride = plan.stride_from(source);
      add(op_name(op), plan.channels, plan.channels, stride, plan.reductions,
          multiply_adds_of(op, plan.channels, stride), maker_of(op, plan.channels, stride));
    }
  }
  layers.push_back({"classifier", features * shape.classes, {features}, [=] {
                      return nn::Sequential(nn::Linear(features, shape.classes));
                    }});
  return layers;
}

CellSpace::CellSpace(CellSpaceOptions options)
    : options_(std::move(options)), ops_(options_.supernet.space.ops) {
  options_.supernet.space.check();
  std::erase(ops_, Op::kNone);
}

std::vector<int64_t> CellSpace::options() const {
  const int64_t nodes = options_.supernet.space.nodes;
  std::vector<int64_t> counts;
  for (int64_t i = 0; i < 2 * nodes; ++i) {
    const int64_t states = i % nodes + 2;
    counts.push_back(states * (states - 1) / 2 * std::ssize(ops_) * std::ssize(ops_));
  }
  return counts;
}

Genotype CellSpace::cells(const Choices& choices) const {
  check(choices);
  const int64_t nodes = options_.supernet.space.nodes, ops = std::ssize(ops_);
  Genotype genotype{{{}, internal::all_nodes(nodes)}, {{}, internal::all_nodes(nodes)}};
  for (int64_t i = 0; i < 2 * nodes; ++i) {
    // The pairs of sources are numbered (0, 1), (0, 2), (1, 2), (0, 3) and so on.
    int64_t first = choices[i] / (ops * ops), second = 1;
    while (first >= second) first -= second++;
    std::vector<NodeInput>& inputs = (i < nodes ? genotype.normal : genotype.reduce).inputs;
    inputs.push_back({ops_[choices[i] / ops % ops], first});
    inputs.push_back({ops_[choices[i] % ops], second});
  }
  return genotype;
}

Choices CellSpace::choices(const Genotype& genotype) const {
  check_candidate(options_.supernet.space, genotype);
  const auto number_of = [&](Op op) { return std::ranges::find(ops_, op) - ops_.begin(); };
  Choices choices;
  for (const CellGenotype* cell : {&genotype.normal, &genotype.reduce}) {
    for (int64_t node = 0; node < cell->nodes(); ++node) {
      const NodeInput &first = cell->inputs[2 * node], &second = cell->inputs[2 * node + 1];
      if (first.source >= second.source)
        throw std::invalid_argument("each node's first source must be below its second");
      const int64_t pair = second.source * (second.source - 1) / 2 + first.source;
      choices.push_back((pair * std::ssize(ops_) + number_of(first.op)) * std::ssize(ops_) +
                        number_of(second.op));
    }
  }
  return choices;
}

std::vector<Layer> CellSpace::layers(const Choices& choices) const {
  return layers_of(cells(choices), options_.network, options_.height, options_.width);
}

std::shared_ptr<SharedWeights> CellSpace::supernet() const {
  return std::make_shared<CellWeightsByChoice>(*this, options_.supernet);
}

torch::nn::Sequential CellSpace::network(const Choices& choices) const {
  return torch::nn::Sequential(Network(cells(choices), NetworkOptions{options_.network}));
}

std::string CellSpace::genotype(const Choices& choices) const {
  return to_darts_text(cells(choices));
}

}  // namespace tutti::nas
