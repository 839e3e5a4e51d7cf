#include "tutti/nas/network.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/device/to_device.h"
#include "tutti/internal/ops/linear.h"
#include "tutti/internal/ops/row_keys.h"
#include "tutti/nas/internal/model/backbone.h"

namespace tutti::nas {
namespace internal {

class FixedCell : public torch::nn::Module {
 public:
  FixedCell(CellGenotype genotype, const CellPlan& plan) : genotype_(std::move(genotype)) {
    for (const auto [op, source] : genotype_.inputs) {
      operations_.push_back(register_module(
          "input" + std::to_string(operations_.size()),
          std::make_shared<Operation>(op, plan.channels, plan.stride_from(source), Role::kFinal)));
    }
  }

  at::Tensor forward(std::vector<at::Tensor> states, double drop_path,
                     Normalizer& normalizer) const {
    const at::Tensor factors = drop_path > 0 ? draw_factors(states[0], drop_path) : at::Tensor();
    for (int64_t first = 0; first < std::ssize(operations_); first += 2) {
      std::vector<Term> terms;
      for (const int64_t i : {first, first + 1})
        terms.push_back({operations_[i].get(), states[genotype_.inputs[i].source]});
      states.push_back(weighted_sum(
          terms, factors.defined() ? factors.narrow(1, first, 2) : factors, normalizer));
    }
    std::vector<at::Tensor> outputs;
    for (const int64_t state : genotype_.concat) outputs.push_back(states[state]);
    return at::cat(outputs, 3);
  }

 private:
  // [B, inputs]
  at::Tensor draw_factors(const at::Tensor& like, double drop_path) const {
    const at::Tensor kept = ops::row_uniform(like.size(0), std::ssize(operations_)).ge(drop_path);
    const at::Tensor factors = kept.to(like.scalar_type()) / (1 - drop_path);
    for (int64_t i = 0; i < std::ssize(operations_); ++i) {
      if (operations_[i]->is_identity()) factors.select(1, i).fill_(1);
    }
    return device::to_device(factors, like.device());
  }

  CellGenotype genotype_;
  std::vector<std::shared_ptr<Operation>> operations_;
};

// Pools to 2x2, then has a 1x1 and a 2x2 convolution and a classifier.
class AuxiliaryHead : public torch::nn::Module {
 public:
  AuxiliaryHead(int64_t channels, int64_t classes)
      : narrow_(register_parameter("narrow", initial_weight({kNarrow, channels}))),
        narrow_norm_(*this, "narrow_norm", kNarrow, /*affine=*/true),
        wide_(register_parameter("wide", initial_weight({kWide, 4 * kNarrow}))),
        wide_norm_(*this, "wide_norm", kWide, /*affine=*/true),
        classifier_weight_(
            register_parameter("classifier_weight", initial_weight({classes, kWide}))),
        classifier_bias_(register_parameter("classifier_bias", at::zeros({classes}))) {}

  at::Tensor forward(const at::Tensor& images, Normalizer& normalizer) const {
    // On 8x8 these are DARTS's windows: 5 wide and 3 apart.
    const auto halve = [](const at::Tensor& x, int64_t axis) {
      const int64_t step = std::min(std::max<int64_t>(3 * x.size(axis) / 8, 1), x.size(axis) - 1);
      const int64_t size = x.size(axis) - step;
      return at::stack({x.narrow(axis, 0, size).mean(axis), x.narrow(axis, step, size).mean(axis)},
                       axis);
    };
    const auto layer = [&](const at::Tensor& x, const at::Tensor& weight, const Norm& norm) {
      const at::Tensor y = ops::tiled_linear(x, weight);
      return normalizer.apply({{ops::measured(y, normalizer.measures()), &norm}})[0].relu();
    };
    const at::Tensor x = layer(halve(halve(images.relu(), 1), 2), narrow_, narrow_norm_);
    return at::linear(
        layer(x.reshape({x.size(0), 1, 1, 4 * kNarrow}), wide_, wide_norm_).flatten(1),
        classifier_weight_, classifier_bias_);
  }

 private:
  static constexpr int64_t kNarrow = 128;
  static constexpr int64_t kWide = 768;

  at::Tensor narrow_;
  Norm narrow_norm_;
  at::Tensor wide_;
  Norm wide_norm_;
  at::Tensor classifier_weight_;
  at::Tensor classifier_bias_;
};

}  // namespace internal

NetworkImpl::NetworkImpl(const Genotype& genotype, const NetworkOptions& options)
    : genotype_(genotype), options_(options) {
  genotype.check();
  const int64_t reduce_outputs = std::ssize(genotype.reduce.concat);
  backbone_ = register_module("backbone", std::make_shared<internal::Backbone>(
                                              options.shape, std::ssize(genotype.normal.concat),
                                              reduce_outputs, internal::Role::kFinal));
  for (const internal::CellPlan& plan : backbone_->plans()) {
    cells_.push_back(register_module("cell" + std::to_string(cells_.size()),
                                     std::make_shared<internal::FixedCell>(
                                         plan.reduces ? genotype.reduce : genotype.normal, plan)));
  }
  if (!options.auxiliary) return;
  auxiliary_ = register_module(
      "auxiliary", std::make_shared<internal::AuxiliaryHead>(
                       backbone_->plans().back().channels * reduce_outputs, options.shape.classes));
}

at::Tensor NetworkImpl::forward(const at::Tensor& images) {
  return std::get<0>(run(images, 0, /*auxiliary=*/false));
}

std::tuple<at::Tensor, at::Tensor> NetworkImpl::forward_training(const at::Tensor& images,
                                                                 double drop_path) {
  if (!(drop_path >= 0 && drop_path < 1)) {
    throw std::invalid_argument(
        c10::str("drop_path is ", drop_path, "; it must be at least 0 and below 1"));
  }
  return run(images, is_training() ? drop_path : 0, options_.auxiliary);
}

std::tuple<at::Tensor, at::Tensor> NetworkImpl::run(const at::Tensor& images, double drop_path,
                                                    bool auxiliary) {
  internal::Normalizer normalizer(is_training());
  at::Tensor side;
  at::Tensor logits =
      backbone_->forward(images, normalizer, [&](int64_t cell, std::vector<at::Tensor> inputs) {
        at::Tensor output = cells_[cell]->forward(std::move(inputs), drop_path, normalizer);
        const internal::CellPlan& plan = backbone_->plans()[cell];
        if (auxiliary && plan.reduces && plan.reductions == 2)
          side = auxiliary_->forward(output, normalizer);
        return output;
      });
  return {logits, side};
}

}  // namespace tutti::nas
