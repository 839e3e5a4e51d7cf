#include "tutti/dp/internal/batch_norm/moments.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <c10/util/accumulate.h>

#include <array>

namespace tutti::dp::internal {
namespace {

constexpr std::array<int64_t, 2> kAxes = {0, 2};
constexpr at::IntArrayRef kOverValues(kAxes);

}  // namespace

Centred::Centred(const at::Tensor& x, const at::Tensor& mask) : like_(x) {
  const int64_t length = c10::multiply_integers(x.sizes().slice(2));
  auto values =
      x.reshape({x.size(0), x.size(1), length}).to(at::promote_types(x.scalar_type(), at::kFloat));
  if (mask.defined()) {
    const auto valid = mask.reshape({x.size(0), 1, length});
    // Not a product, since padding may hold NaN.
    values = at::where(valid, values, 0);
    valid_ = valid.to(values.scalar_type());
    count_ = valid_.sum().view({1});
  } else {
    count_ = at::full({1}, x.size(0) * length, values.options());
  }
  centre_ = values.detach().sum(kOverValues) / count_.clamp_min(1);
  values_ = mask.defined() ? values - centre_.unsqueeze(1) * valid_ : values - centre_.unsqueeze(1);
}

at::Tensor Centred::summary() const {
  return at::cat({count_, centre_, values_.sum(kOverValues), (values_ * values_).sum(kOverValues)})
      .unsqueeze(0);
}

at::Tensor Centred::normalize(const Moments& moments, const at::Tensor& weight,
                              const at::Tensor& bias, double eps) const {
  auto scale = (moments.variance + eps).rsqrt();
  if (weight.defined()) scale = scale * weight;
  auto shift = (centre_ - moments.mean) * scale;
  if (bias.defined()) shift = shift + bias;
  shift = valid_.defined() ? shift.unsqueeze(1) * valid_ : shift.unsqueeze(1);
  return (values_ * scale.unsqueeze(1) + shift).reshape(like_.sizes()).to(like_.scalar_type());
}

at::Tensor summary_of(int64_t count, const at::Tensor& mean, const at::Tensor& squares) {
  return at::cat({at::full({1}, count, mean.options()), mean, at::zeros_like(mean), squares})
      .unsqueeze(0);
}

Moments pool(const at::Tensor& summaries) {
  const int64_t channels = summaries.size(1) / 3;
  const auto parts = summaries.split_with_sizes({1, channels, channels, channels}, 1);
  const auto counts = parts[0].detach();
  const auto centres = parts[1].detach();
  const auto count = counts.sum(0);
  const auto inverse = count.clamp_min(1).reciprocal();
  // Move every shard's sums to one common centre.
  const auto centre = (counts * centres).sum(0) * inverse;
  const auto offsets = centres - centre;
  const auto sums = parts[2] + counts * offsets;
  const auto squares = parts[3] + offsets * (parts[2] + sums);
  const auto drift = sums.sum(0) * inverse;
  return {.count = count,
          .mean = centre + drift,
          .variance = (squares.sum(0) * inverse - drift * drift).clamp_min(0)};
}

Moments pool_means(const at::Tensor& rows) {
  const int64_t channels = rows.size(1) / 2;
  const auto parts = rows.split_with_sizes({1, channels, channels}, 1);
  const auto counts = parts[0].detach();
  const auto count = counts.sum(0);
  const auto divisor = count.clamp_min(1);
  const auto mean = (parts[1] * (counts / divisor)).sum(0);
  const auto offsets = parts[1] - mean;
  return {count, mean, at::addcmul(parts[2], counts * offsets, offsets).sum(0) / divisor};
}

void update_running(const Moments& moments, double momentum, const at::Tensor& running_mean,
                    const at::Tensor& running_var) {
  const auto rate = moments.count.clamp_max(1) * momentum;
  const auto move = [&](const at::Tensor& running, const at::Tensor& target) {
    if (!running.defined()) return;
    // Like the stock kernel, this leaves the version alone: an earlier graph may have saved it.
    const auto data = running.variable_data();
    data.add_((target.detach() - data) * rate);
  };
  move(running_mean, moments.mean);
  move(running_var, moments.variance.detach() * moments.count / (moments.count - 1).clamp_min(1));
}

}  // namespace tutti::dp::internal
