#include "tutti/dp/models/joint_moments.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <string>

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::models {
namespace {

// The moments of all members, with the gradient that they have through this member's.
JointMoments with_gradient(const std::string& name, const internal::Moments& all, int64_t count,
                           const JointMoments& own) {
  if (!own.mean.requires_grad() && !own.variance.requires_grad())
    return {all.mean(), all.variance()};
  const auto gap = own.mean - all.mean();
  const auto part = all.per_value(at::stack({gap, at::addcmul(own.variance, gap, gap)}),
                                  static_cast<double>(count));
  const auto change = internal::zeroed(internal::known_sum(name, part));
  const auto moved = (all.values + change).unbind();
  const auto shift = change[0];
  return {moved[0], at::addcmul(moved[1], shift, shift, -1)};
}

}  // namespace

JointMoments joint_moments(int64_t count, const at::Tensor& mean, const at::Tensor& squares,
                           const std::vector<RunningStatistics>& running, double momentum) {
  const base_internal::NoAutocast no_autocast;
  const auto layer = [&](size_t i) {
    return internal::NormArguments{mean, {}, {}, running[i].mean, running[i].variance, momentum, 0};
  };
  JointMoments result{mean.flatten(), squares.flatten() / std::max<int64_t>(count, 1)};
  internal::Moments moments{at::stack({result.mean.detach(), result.variance.detach()}), count};
  internal::BatchNormScope* scope = internal::BatchNormScope::current();
  if (scope && scope->rule() == BatchNorm::kPerShard) {
    const auto layers = moments.values.split(mean.size(1), 1);
    for (size_t i = 0; i < layers.size(); ++i) scope->defer(layer(i), {layers[i], count}, false);
    return result;
  }
  if (scope) {
    const std::string name = scope->identify(layer(0));
    moments = internal::pool_members(name, moments);
    result = with_gradient(name, moments, count, result);
  }
  const c10::AutoGradMode no_grad(false);
  std::vector<at::Tensor> buffers;
  for (const auto& each : running) buffers.push_back(each.mean);
  for (const auto& each : running) buffers.push_back(each.variance);
  const auto joined = at::cat(buffers).view({2, -1});
  internal::update_running(moments, momentum, joined[0], joined[1]);
  at::_foreach_copy_(buffers, joined.view({-1, mean.size(1)}).unbind());
  return result;
}

bool is_divided() { return internal::BatchNormScope::current() != nullptr; }

}  // namespace tutti::dp::models
