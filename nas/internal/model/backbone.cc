#include "tutti/nas/internal/model/backbone.h"

#include <ATen/Functions.h>

#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

namespace tutti::nas::internal {
namespace {

constexpr int64_t kStemFactor = 3;

void check_shape(const Shape& shape) {
  const auto require = [](const char* name, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return;
    throw std::invalid_argument(
        c10::str(name, " is ", value, "; it must be from ", least, " to ", most));
  };
  require("channels", shape.channels, 1, 512);
  require("cells", shape.cells, 3, 100);
  require("classes", shape.classes, 1, 100000);
  require("input_channels", shape.input_channels, 1, 1024);
  require("stem_stride", shape.stem_stride, 1, 2);
}

}  // namespace

std::vector<CellPlan> plan_cells(const Shape& shape, int64_t normal_outputs,
                                 int64_t reduce_outputs) {
  check_shape(shape);
  const int64_t stem = kStemFactor * shape.channels;
  CellPlan plan{.channels = shape.channels,
                .reduces = false,
                .reductions = 0,
                .inputs = {stem, stem},
                .outputs = stem,
                .older_stride = 1};
  std::vector<CellPlan> plans;
  for (int64_t cell = 0; cell < shape.cells; ++cell) {
    plan.inputs = {plan.inputs[1], plan.outputs};
    plan.older_stride = plan.reduces ? 2 : 1;
    plan.reduces = cell == shape.cells / 3 || cell == 2 * shape.cells / 3;
    plan.channels *= plan.reduces ? 2 : 1;
    plan.reductions += plan.reduces ? 1 : 0;
    plan.outputs = plan.channels * (plan.reduces ? reduce_outputs : normal_outputs);
    plans.push_back(plan);
  }
  return plans;
}

Backbone::Backbone(const Shape& shape, int64_t normal_outputs, int64_t reduce_outputs, Role role)
    : shape_(shape),
      plans_(plan_cells(shape, normal_outputs, reduce_outputs)),
      stem_(register_parameter("stem",
                               initial_weight({plans_[0].inputs[0], shape.input_channels, 3, 3}))),
      stem_norm_(*this, "stem_norm", stem_.size(0), /*affine=*/true) {
  for (int64_t cell = 0; cell < shape.cells; ++cell) {
    const CellPlan& plan = plans_[cell];
    const std::string name = "cell" + std::to_string(cell) + "_input";
    adapters_.push_back(register_module(
        name + "0",
        std::make_shared<Operation>(plan.inputs[0], plan.channels, plan.older_stride, role)));
    adapters_.push_back(register_module(
        name + "1", std::make_shared<Operation>(plan.inputs[1], plan.channels, 1, role)));
  }
  classifier_weight_ = register_parameter("classifier_weight",
                                          initial_weight({shape.classes, plans_.back().outputs}));
  classifier_bias_ = register_parameter("classifier_bias", at::zeros({shape.classes}));
}

at::Tensor Backbone::forward(const at::Tensor& images, Normalizer& normalizer,
                             const RunCell& run_cell) const {
  if (images.dim() != 4 || images.size(1) != shape_.input_channels ||
      images.size(2) * images.size(3) == 0) {
    throw std::invalid_argument(
        c10::str("images must be [B, ", shape_.input_channels, ", H, W], not ", images.sizes()));
  }
  const bool measure = normalizer.measures();
  const at::Tensor stem = at::conv2d(images.contiguous(at::MemoryFormat::ChannelsLast), stem_,
                                     /*bias=*/{}, shape_.stem_stride, /*padding=*/1)
                              .permute({0, 2, 3, 1})
                              .contiguous();
  at::Tensor older = normalizer.apply({{ops::measured(stem, measure), &stem_norm_}})[0];
  at::Tensor newer = older;
  for (int64_t cell = 0; cell < shape_.cells; ++cell) {
    auto inputs = normalizer.apply({adapters_[2 * cell]->begin(older, measure),
                                    adapters_[2 * cell + 1]->begin(newer, measure)});
    older = std::exchange(newer, run_cell(cell, std::move(inputs)));
  }
  return at::linear(newer.flatten(1, 2).mean(1), classifier_weight_, classifier_bias_);
}

}  // namespace tutti::nas::internal
