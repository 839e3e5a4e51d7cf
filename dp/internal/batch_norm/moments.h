#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

// BatchNorm's statistics over several shards. Each shard is centred by itself, which avoids the
// cancellation in E[x^2] - E[x]^2 without a second exchange. Nothing here has a gradient.
namespace tutti::dp::internal {

// The arguments of one training-mode BatchNorm. Tensors that it lacks are undefined.
struct NormArguments {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum;
  double eps;
  // A SyncBatchNorm meets the other members even outside a BatchNormScope.
  bool always_meets = false;
};

// Counts a batch in a SyncBatchNorm, and returns the arguments for that batch.
template <class Layer>
NormArguments count_batch(Layer& layer, const at::Tensor& input) {
  double momentum = 0;
  if (layer.options.track_running_stats()) {
    layer.num_batches_tracked += 1;
    momentum = layer.options.momentum() ? *layer.options.momentum()
                                        : 1 / layer.num_batches_tracked.template item<double>();
  }
  return {input,    layer.weight,        layer.bias, layer.running_mean, layer.running_var,
          momentum, layer.options.eps(), true};
}

struct Moments {
  static constexpr int64_t kOnDevice = -1;

  // [2, C]: the mean and the biased variance. A count that is kOnDevice fills a third row.
  at::Tensor values;
  // Of the values in each channel.
  int64_t count;

  at::Tensor mean() const { return values[0]; }
  at::Tensor variance() const { return values[1]; }
  // `factor` times `tensor`, [..., C], over the count.
  at::Tensor per_value(const at::Tensor& tensor, double factor) const;
};

// Every axis of x but the channels'.
std::vector<int64_t> value_axes(const at::Tensor& x);
// A [C] tensor, shaped to broadcast against x.
at::Tensor along_channels(const at::Tensor& tensor, const at::Tensor& x);

// x is [B, C, ...].
Moments moments_of(const at::Tensor& x);
// With the count on the device. `valid` is bool [B, 1, ...], and x is zero where it is false. If it
// is undefined, all of x is valid.
Moments masked_moments_of(const at::Tensor& x, const at::Tensor& valid);

// The moments of all the values behind `parts`, which are on one device.
Moments pool(const std::vector<Moments>& parts);
// The same over the members of the call, as the collective `name`.
Moments pool_members(const std::string& name, const Moments& own);

// Moves running statistics as BatchNorm does, or not at all if the count is zero. Either may be
// undefined.
void update_running(const Moments& moments, double momentum, const at::Tensor& running_mean,
                    const at::Tensor& running_var, bool correct_bias = true);

}  // namespace tutti::dp::internal
