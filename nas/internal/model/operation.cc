#include "tutti/nas/internal/model/operation.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <ATen/record_function.h>
#include <c10/util/accumulate.h>

#include <cmath>
#include <cstddef>
#include <string>

#include "tutti/internal/ops/mix.h"

namespace tutti::nas::internal {

using ops::Filter;
using ops::Measured;
using ops::separable_conv;

at::Tensor initial_weight(at::IntArrayRef shape) {
  const double bound = 1 / std::sqrt(c10::multiply_integers(shape.slice(1)));
  return at::empty(shape).uniform_(-bound, bound);
}

Operation::Operation(Op op, int64_t channels, int64_t stride, Role role)
    : op_(op), stride_(stride) {
  if (op == Op::kSkipConnect) {
    if (stride > 1) add_adapter(channels, channels, role);
  } else if (op == Op::kMaxPool3x3 || op == Op::kAvgPool3x3) {
    pool_cost_ = 9 * channels;
    if (role == Role::kSearch) add_norm(channels, role);
  } else {
    const int64_t size = op == Op::kSepConv3x3 || op == Op::kDilConv3x3 ? 3 : 5;
    const bool dilated = op == Op::kDilConv3x3 || op == Op::kDilConv5x5;
    add_layer(channels, channels, {.size = size, .stride = stride, .dilation = dilated ? 2 : 1});
    add_norm(channels, role);
    if (dilated) return;
    add_layer(channels, channels, {.size = size});
    add_norm(channels, role);
  }
}

Operation::Operation(int64_t inputs, int64_t outputs, int64_t stride, Role role)
    : op_(Op::kSkipConnect), stride_(stride) {
  add_adapter(inputs, outputs, role);
}

void Operation::add_adapter(int64_t inputs, int64_t outputs, Role role) {
  for (int64_t offset = 0; offset < stride_; ++offset) {
    add_layer(inputs, outputs / stride_, {.stride = stride_, .offset = offset});
  }
  add_norm(outputs, role);
}

void Operation::add_layer(int64_t inputs, int64_t outputs, ops::Geometry window) {
  const std::string number = std::to_string(layers_.size());
  auto& layer = layers_.emplace_back();
  layer.window = window;
  if (window.size > 1) {
    layer.depthwise = register_parameter("depthwise" + number,
                                         initial_weight({inputs, 1, window.size, window.size}));
  }
  layer.pointwise = register_parameter("pointwise" + number, initial_weight({outputs, inputs}));
}

void Operation::add_norm(int64_t channels, Role role) {
  norms_.emplace_back(*this, "norm" + std::to_string(norms_.size()), channels,
                      role == Role::kFinal);
}

Pending Operation::begin(const at::Tensor& x, bool measure) const {
  const Norm* norm = norms_.empty() ? nullptr : norms_.data();
  if (is_identity()) return {{x, {}}};
  if (layers_.empty()) {
    const Filter filter = op_ == Op::kMaxPool3x3 ? Filter::kMaximum : Filter::kAverage;
    return {ops::pool_3x3(x, filter, stride_, measure && norm != nullptr), norm};
  }
  RECORD_FUNCTION(kFusedLayer, std::vector<c10::IValue>{x});
  const Measured first = separable_conv(x, {}, {}, layers_[0], measure);
  if (layers_.size() == norms_.size()) return {first, norm};
  const Measured second = separable_conv(x, {}, {}, layers_[1], measure);
  return {{at::cat({first.values, second.values}, 3),
           measure ? at::cat({first.moments, second.moments}, 1) : at::Tensor()},
          norm};
}

Pending Operation::finish(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift,
                          bool measure) const {
  RECORD_FUNCTION(kFusedLayer, std::vector<c10::IValue>{x});
  return {separable_conv(x, scale, shift, layers_[1], measure), &norms_[1]};
}

int64_t Operation::cost() const {
  int64_t cost = pool_cost_;
  for (const auto& layer : layers_)
    cost += layer.pointwise.numel() + (layer.depthwise.defined() ? layer.depthwise.numel() : 0);
  return cost;
}

namespace {

// Every term's values before its last normalisation.
std::vector<Pending> run_terms(const std::vector<Term>& terms, Normalizer& normalizer) {
  const bool measure = normalizer.measures();
  std::vector<Pending> results, halves;
  for (const auto& [operation, input] : terms) {
    results.push_back(operation->begin(input, measure));
    if (operation->has_halves()) halves.push_back(results.back());
  }
  if (halves.empty()) return results;
  const Affine affine = normalizer.fit(halves);
  const std::vector<at::Tensor> scales = affine.scale.unbind(), shifts = affine.shift.unbind();
  for (size_t i = 0, half = 0; i < terms.size(); ++i) {
    if (!terms[i].operation->has_halves()) continue;
    results[i] =
        terms[i].operation->finish(results[i].measured.values, scales[half], shifts[half], measure);
    ++half;
  }
  return results;
}

}  // namespace

at::Tensor weighted_sum(const std::vector<Term>& terms, const at::Tensor& weights,
                        Normalizer& normalizer) {
  std::vector<at::Tensor> values;
  std::vector<Pending> normalised;
  // Each term's row among the normalised ones, after a row that changes nothing.
  std::vector<int64_t> rows;
  for (const Pending& result : run_terms(terms, normalizer)) {
    values.push_back(result.measured.values);
    if (result.norm != nullptr) normalised.push_back(result);
    rows.push_back(result.norm != nullptr ? std::ssize(normalised) : 0);
  }
  const c10::Device device = values[0].device();
  const auto options =
      values[0].options().dtype(at::promote_types(values[0].scalar_type(), at::kFloat));
  at::Tensor table = at::zeros({2, 1, values[0].size(3)}, options);
  table[0].fill_(1);
  if (!normalised.empty()) {
    const Affine affine = normalizer.fit(normalised);
    table = at::cat({table, at::stack({affine.scale, affine.shift})}, 1);
  }
  const at::Tensor index =
      at::tensor(rows, at::kLong).to(device, at::kLong, /*non_blocking=*/!device.is_cpu());
  table = table.index_select(1, index).unsqueeze(1);
  const std::vector<at::Tensor> parts =
      (weights.defined() ? table * weights.unsqueeze(2) : table).unbind();
  return ops::mix(values, parts[0], parts[1].sum(1));
}

}  // namespace tutti::nas::internal
