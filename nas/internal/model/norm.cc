#include "tutti/nas/internal/model/norm.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <utility>

#include "tutti/dp/models/shared_moments.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/ops/mix.h"

namespace tutti::nas::internal {
namespace {

at::Tensor stacked(const std::vector<Pending>& layers, at::Tensor Norm::* field) {
  std::vector<at::Tensor> rows;
  for (const Pending& layer : layers) rows.push_back(layer.norm->*field);
  return at::stack(rows);
}

// The mean and the variance to normalise by, from this shard's, with their gradient.
std::pair<at::Tensor, at::Tensor> of_whole_batch(const std::vector<Pending>& layers, int64_t count,
                                                 const at::Tensor& mean,
                                                 const at::Tensor& variance) {
  const base_internal::NoAutocast no_autocast;
  std::vector<dp::models::NormArguments> norms;
  for (const auto& [measured, norm] : layers) {
    norms.push_back({measured.values,
                     {},
                     {},
                     norm->running_mean,
                     norm->running_var,
                     Norm::kMomentum,
                     Norm::kEpsilon});
  }
  const dp::models::SharedMoments shared(norms,
                                         {at::stack({mean.detach(), variance.detach()}), count});
  if (shared.is_own()) return {mean, variance};
  const dp::models::Moments& all = shared.all();
  if (!mean.requires_grad() && !variance.requires_grad()) return {all.mean(), all.variance()};
  const auto gap = mean - all.mean();
  const auto change = shared.zero_sum(
      all.per_value(at::stack({gap, at::addcmul(variance, gap, gap)}), static_cast<double>(count)));
  const auto moved = (all.values + change).unbind();
  const auto shift = change[0];
  return {moved[0], at::addcmul(moved[1], shift, shift, -1)};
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
  for (const Pending& layer : layers) moments.push_back(layer.measured.moments);
  const std::vector<at::Tensor> own = at::stack(moments, 1).unbind();
  const at::Tensor& values = layers[0].measured.values;
  const int64_t count = values.numel() / values.size(-1);
  if (mode_ == Mode::kRecord) return {own[0], own[1] / count};
  const at::Tensor own_mean = own[0].flatten();
  const auto [mean, variance] =
      of_whole_batch(layers, count, own_mean, own[1].flatten() / std::max<int64_t>(count, 1));
  return {mean.view(own[0].sizes()), variance.view(own[0].sizes())};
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
