#pragma once

#include <gtest/gtest.h>
#include <torch/torch.h>

#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "tutti/internal/io/model_folder.h"
#include "tutti/nas/supernet.h"

namespace tutti::testing {

// The networks as the papers describe them, layer by layer and edge by edge, with stock operators
// on [B, C, H, W]. It borrows the tensors of one of ours.
class PlainNet {
 public:
  using Tensor = torch::Tensor;

  explicit PlainNet(const torch::nn::Module& net)
      : state_(io::state_of(net)), training_(net.is_training()) {}

  Tensor search(const nas::SupernetOptions& options, const Tensor& images,
                const nas::Architecture& architecture) const {
    return backbone(
        options.shape, images,
        [&](const std::string& cell, bool reduces, std::vector<Tensor> states) {
          const nas::CellWeights& weights = reduces ? architecture.reduce : architecture.normal;
          for (int64_t node = 0, edge = 0; node < options.space.nodes; ++node) {
            Tensor sum = torch::zeros({});
            for (int64_t source = 0; source < node + 2; ++source, ++edge) {
              const Tensor y = mixed(options, c10::str(cell, ".edge", edge, "_"), states[source],
                                     reduces && source < 2 ? 2 : 1, weights.op_weights[edge]);
              sum = sum + (weights.edge_norms ? y * (*weights.edge_norms)[edge] : y);
            }
            states.push_back(sum);
          }
          return torch::cat(at::TensorList(states).slice(2), 1);
        });
  }

  // For images of 32x32. The second result is the auxiliary head's.
  std::tuple<Tensor, Tensor> final(const nas::Genotype& genotype, const nas::Shape& shape,
                                   const Tensor& images) const {
    Tensor reduced;
    const Tensor logits = backbone(
        shape, images, [&](const std::string& cell, bool reduces, std::vector<Tensor> states) {
          const nas::CellGenotype& chosen = reduces ? genotype.reduce : genotype.normal;
          for (int64_t i = 0; i < std::ssize(chosen.inputs); ++i) {
            const auto [op, source] = chosen.inputs[i];
            const Tensor y = operation(c10::str(cell, ".input", i, "."), op, states[source],
                                       reduces && source < 2 ? 2 : 1);
            i % 2 == 0 ? states.push_back(y) : void(states.back() = states.back() + y);
          }
          std::vector<Tensor> outputs;
          for (const int64_t state : chosen.concat) outputs.push_back(states[state]);
          return reduces ? reduced = torch::cat(outputs, 1) : torch::cat(outputs, 1);
        });
    Tensor x = norm("auxiliary.narrow_norm",
                    pointwise("auxiliary.narrow", torch::avg_pool2d(reduced.relu(), 5, 3)))
                   .relu();
    x = norm("auxiliary.wide_norm",
             torch::conv2d(
                 x, state_.at("auxiliary.wide").view({768, 2, 2, 128}).permute({0, 3, 1, 2})))
            .relu();
    return {logits, classify("auxiliary.", x)};
  }

 private:
  Tensor norm(const std::string& name, const Tensor& x) const {
    const auto maybe = [&](const char* part) {
      return state_.contains(name + part) ? state_.at(name + part) : Tensor();
    };
    return torch::batch_norm(x, maybe("_weight"), maybe("_bias"), state_.at(name + "_running_mean"),
                             state_.at(name + "_running_var"), training_, 0.1, 1e-5, false);
  }

  Tensor pointwise(const std::string& name, const Tensor& x, int64_t stride = 1) const {
    return torch::conv2d(x, state_.at(name).unsqueeze(2).unsqueeze(3), {}, stride);
  }

  Tensor classify(const std::string& owner, const Tensor& x) const {
    return torch::linear(x.mean(3).mean(2), state_.at(owner + "classifier_weight"),
                         state_.at(owner + "classifier_bias"));
  }

  Tensor adapt(const std::string& name, const Tensor& x, int64_t stride) const {
    const Tensor first = pointwise(name + "pointwise0", x.relu(), stride);
    if (stride == 1) return norm(name + "norm0", first);
    const Tensor shifted = torch::constant_pad_nd(x.relu(), {0, 1, 0, 1}).slice(2, 1).slice(3, 1);
    return norm(name + "norm0", torch::cat({first, pointwise(name + "pointwise1", shifted, 2)}, 1));
  }

  Tensor operation(const std::string& name, nas::Op op, const Tensor& x, int64_t stride) const {
    const auto stage = [&](const std::string& number, const Tensor& in, int64_t step,
                           int64_t dilation) {
      const Tensor& taps = state_.at(name + "depthwise" + number);
      EXPECT_EQ(taps.size(2), op_name(op).back() - '0');
      const Tensor y = torch::conv2d(in.relu(), taps, {}, step, taps.size(2) / 2 * dilation,
                                     dilation, in.size(1));
      return norm(name + "norm" + number, pointwise(name + "pointwise" + number, y));
    };
    if (op == nas::Op::kMaxPool3x3) return torch::max_pool2d(x, 3, stride, 1);
    if (op == nas::Op::kAvgPool3x3)
      return torch::avg_pool2d(x, 3, stride, 1, false, /*count_include_pad=*/false);
    if (op == nas::Op::kSkipConnect) return stride == 1 ? x : adapt(name, x, 2);
    return op_name(op).starts_with("dil") ? stage("0", x, stride, 2)
                                          : stage("1", stage("0", x, stride, 1), 1, 1);
  }

  Tensor mixed(const nas::SupernetOptions& options, const std::string& edge, const Tensor& x,
               int64_t stride, const Tensor& weights) const {
    const int64_t part = x.size(1) / options.partial_channels;
    std::vector<Tensor> rows;
    for (int64_t i = 0; i < x.size(0); ++i)
      rows.push_back(weights.dim() == 1 ? weights : weights[i % weights.size(0)]);
    Tensor sum = torch::zeros({});
    for (int64_t column = 0; const nas::Op op : options.space.ops) {
      const Tensor weight = torch::stack(rows).select(1, column++).view({-1, 1, 1, 1});
      if (op == nas::Op::kNone) continue;
      const std::string name = c10::str(edge, op_name(op), ".");
      const Tensor y = operation(name, op, x.slice(1, 0, part), stride);
      sum = sum + weight * (op_name(op).ends_with("pool_3x3") ? norm(name + "norm0", y) : y);
    }
    if (options.partial_channels == 1) return sum;
    const Tensor rest = stride == 1
                            ? x.slice(1, part)
                            : torch::max_pool2d(x.slice(1, part), 2, 2, 0, 1, /*ceil_mode=*/true);
    return torch::cat({sum, rest}, 1)
        .unflatten(1, {options.partial_channels, part})
        .transpose(1, 2)
        .flatten(1, 2);
  }

  Tensor backbone(
      const nas::Shape& shape, const Tensor& images,
      const std::function<Tensor(const std::string&, bool, std::vector<Tensor>)>& run_cell) const {
    Tensor older = norm("backbone.stem_norm", torch::conv2d(images, state_.at("backbone.stem"), {},
                                                            shape.stem_stride, 1));
    Tensor newer = older;
    for (int64_t i = 0; i < shape.cells; ++i) {
      const std::string cell = "cell" + std::to_string(i);
      const Tensor first =
          adapt("backbone." + cell + "_input0.", older, older.size(3) == newer.size(3) ? 1 : 2);
      older = newer;
      newer = run_cell(cell, i == shape.cells / 3 || i == 2 * shape.cells / 3,
                       {first, adapt("backbone." + cell + "_input1.", newer, 1)});
    }
    return classify("backbone.", newer);
  }

  io::NamedTensors state_;
  bool training_;
};

}  // namespace tutti::testing
