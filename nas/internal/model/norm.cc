#include "tutti/nas/internal/model/norm.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "tutti/dp/models/joint_moments.h"
#include "tutti/internal/ops/mix.h"

namespace tutti::nas::internal {
namespace {

at::Tensor stacked(const std::vector<Pending>& layers, at::Tensor Norm::* field) {
  std::vector<at::Tensor> rows;
  for (const Pending& layer : layers) rows.push_back(layer.norm->*field);
  return at::stack(rows);
}

}  // namespace

Norm::Norm(torch::nn::Module& owner, const std::string& name, int64_t channels, bool affine)
    : running_mean(owner.register_buffer(name + "_running_mean", at::zeros({channels}))),
      running_var(owner.register_buffer(name + "_running_var", at::ones({channels}))) {
  if (!affine) return;
  weight = owner.register_parameter(name + "_weight", at::ones({channels}));
  bias = owner.register_parameter(name + "_bias", at::zeros({channels}));
}

Normalizer Normalizer::recording(std::vector<Affine>& record) {
  Normalizer normalizer(/*training=*/false);
  normalizer.mode_ = Mode::kRecord;
  normalizer.recorded_ = &record;
  return normalizer;
}

Normalizer Normalizer::replaying(const std::vector<Affine>& record) {
  Normalizer normalizer(/*training=*/false);
  normalizer.mode_ = Mode::kReplay;
  normalizer.replayed_ = &record;
  return normalizer;
}

std::pair<at::Tensor, at::Tensor> Normalizer::statistics(const std::vector<Pending>& layers) const {
  if (!measures())
    return {stacked(layers, &Norm::running_mean), stacked(layers, &Norm::running_var)};
  std::vector<at::Tensor> moments;
  std::vector<dp::models::RunningStatistics> running;
  for (const auto& [measured, norm] : layers) {
    moments.push_back(measured.moments);
    running.push_back({norm->running_mean, norm->running_var});
  }
  const std::vector<at::Tensor> own = at::stack(moments, 1).unbind();
  const at::Tensor& values = layers[0].measured.values;
  const int64_t count = values.numel() / values.size(-1);
  if (mode_ == Mode::kRecord) return {own[0], own[1] / count};
  const auto joint = dp::models::joint_moments(count, own[0], own[1], running, Norm::kMomentum);
  return {joint.mean.view(own[0].sizes()), joint.variance.view(own[0].sizes())};
}

Affine Normalizer::fit(const std::vector<Pending>& layers) {
  if (mode_ == Mode::kReplay) return replayed_->at(next_++);
  const auto [mean, variance] = statistics(layers);
  const bool affine = layers[0].norm->weight.defined();
  at::Tensor scale = (variance + Norm::kEpsilon).rsqrt();
  if (affine) scale = scale * stacked(layers, &Norm::weight);
  const Affine result{scale, affine ? stacked(layers, &Norm::bias) - mean * scale : -mean * scale};
  if (mode_ == Mode::kRecord) recorded_->push_back(result);
  return result;
}

std::vector<at::Tensor> Normalizer::apply(const std::vector<Pending>& layers) {
  const Affine affine = fit(layers);
  const std::vector<at::Tensor> scales = affine.scale.unsqueeze(1).split(1),
                                shifts = affine.shift.split(1);
  std::vector<at::Tensor> values;
  for (size_t i = 0; i < layers.size(); ++i) {
    values.push_back(ops::mix({layers[i].measured.values}, scales[i], shifts[i]));
  }
  return values;
}

}  // namespace tutti::nas::internal
