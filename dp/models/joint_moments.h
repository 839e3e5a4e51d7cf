#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

// What dp offers to Tutti's own models beyond its public interface. A model that fuses BatchNorm
// into its kernels never calls the stock operator, so it asks here for the statistics of the whole
// batch. Other repositories cannot depend on it.
namespace tutti::dp::models {

// A layer's running statistics, [C] each.
struct RunningStatistics {
  at::Tensor mean;
  at::Tensor variance;
};

// [layers * C] each. The variance is biased.
struct JointMoments {
  at::Tensor mean;
  at::Tensor variance;
};

// The moments to normalise many layers by, following Options::batch_norm, with one exchange. This
// shard has `count` values in each channel, whose `mean` and summed squared deviations are both
// [layers, C]. Moves `running`.
JointMoments joint_moments(int64_t count, const at::Tensor& mean, const at::Tensor& squares,
                           const std::vector<RunningStatistics>& running, double momentum);

// Whether this thread runs a shard that is not the whole batch.
bool is_divided();

}  // namespace tutti::dp::models
