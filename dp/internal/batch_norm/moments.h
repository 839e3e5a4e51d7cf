#pragma once

#include <ATen/core/Tensor.h>

// BatchNorm's arithmetic over several shards. A shard's summary is one row of 1 + 3C numbers: its
// count n, and for each channel a centre c, the sum of (x - c) and the sum of (x - c)^2. Centring
// each shard by itself avoids the cancellation in E[x^2] - E[x]^2 without a second exchange.
namespace tutti::dp::internal {

struct Moments {
  at::Tensor count;     // [1]
  at::Tensor mean;      // [C]
  at::Tensor variance;  // [C], biased
};

// A shard's values, centred.
class Centred {
 public:
  // x is [B, C, ...]. `mask`, if defined, is bool [B, ...] and true where x is valid.
  Centred(const at::Tensor& x, const at::Tensor& mask);

  // [1, 1 + 3C], differentiable.
  at::Tensor summary() const;

  // Shaped as x, and zero where it is masked. `weight` and `bias` may be undefined.
  at::Tensor normalize(const Moments& moments, const at::Tensor& weight, const at::Tensor& bias,
                       double eps) const;

 private:
  at::Tensor like_;
  at::Tensor valid_;
  at::Tensor count_;
  at::Tensor centre_;
  at::Tensor values_;
};

// The summary of `count` values with this mean and sum of squared deviations.
at::Tensor summary_of(int64_t count, const at::Tensor& mean, const at::Tensor& squares);

// The moments of all the values behind summaries [shards, 1 + 3C]. Differentiable.
Moments pool(const at::Tensor& summaries);

// The same from rows of 1 + 2C: a count, the mean, and the summed squared deviations from it.
Moments pool_means(const at::Tensor& rows);

// Moves running statistics as BatchNorm does, or not at all if the count is zero.
void update_running(const Moments& moments, double momentum, const at::Tensor& running_mean,
                    const at::Tensor& running_var);

}  // namespace tutti::dp::internal
