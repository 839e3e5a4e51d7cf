#include "tutti/dp/models/joint_moments.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>

#include "tutti/dp/collective/collectives.h"
#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::models {

JointMoments joint_moments(int64_t count, const at::Tensor& mean, const at::Tensor& squares,
                           const std::vector<RunningStatistics>& running, double momentum) {
  const base_internal::NoAutocast no_autocast;
  const auto layer = [&](size_t i) {
    return internal::NormArguments{mean,     {}, {}, {}, running[i].mean, running[i].variance,
                                   momentum, 0};
  };
  internal::BatchNormScope* scope = internal::BatchNormScope::current();
  internal::Moments moments;
  if (scope && scope->rule() == BatchNorm::kWholeBatch) {
    const auto row = at::cat(
        {at::full({1, 1}, count, mean.options()), mean.reshape({1, -1}), squares.reshape({1, -1})},
        1);
    moments = internal::pool_means(internal::all_gather_as(scope->identify(layer(0)).c_str(), row));
  } else {
    moments = {.count = at::full({1}, count, mean.options()),
               .mean = mean.flatten(),
               .variance = squares.flatten() / std::max<int64_t>(count, 1)};
  }
  const c10::AutoGradMode no_grad(false);
  if (scope && scope->rule() == BatchNorm::kPerShard) {
    for (int64_t i = 0; i < mean.size(0); ++i) {
      scope->defer(layer(i), internal::summary_of(count, mean[i], squares[i]), false);
    }
    return {moments.mean, moments.variance};
  }
  std::vector<at::Tensor> buffers;
  for (const auto& each : running) buffers.push_back(each.mean);
  for (const auto& each : running) buffers.push_back(each.variance);
  const auto joined = at::cat(buffers).view({2, -1});
  internal::update_running(moments, momentum, joined[0], joined[1]);
  at::_foreach_copy_(buffers, joined.view({-1, mean.size(1)}).unbind());
  return {moments.mean, moments.variance};
}

bool is_divided() { return internal::BatchNormScope::current() != nullptr; }

}  // namespace tutti::dp::models
