#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "tutti/dp/transfer/loss.h"

// Short ways to build a dp::Loss from LibTorch's loss functions, which return means:
//
//   return dp::from_mean(F::cross_entropy(logits, y, options), dp::class_count(y, options)) +
//          0.1 * dp::from_mean(F::mse_loss(boxes, targets), boxes.numel());
namespace tutti::dp {

// The loss whose mean over `count` things is `mean`. With a count of zero it is zero, although a
// mean over nothing is NaN.
Loss from_mean(const at::Tensor& mean, const Count& count);

namespace internal {
Count class_count(const at::Tensor& target, int64_t ignore_index, const at::Tensor& weight);
}  // namespace internal

// What cross_entropy and nll_loss divide by: the number of targets that are not ignored, or the sum
// of their classes' weights. `options` are the loss function's, or a loss module's `options`.
template <class Options>
Count class_count(const at::Tensor& target, const Options& options) {
  return internal::class_count(target, options.ignore_index(), options.weight());
}
inline Count class_count(const at::Tensor& target) {
  return internal::class_count(target, -100, {});
}

// The loss whose mean is the sum of both means, each over its own count in the whole batch. It is a
// collective, so every replica must form the same terms. It throws std::logic_error with
// micro-batches or under accumulate(), where the total counts are not known in time.
Loss operator+(const Loss& a, const Loss& b);

Loss operator*(double factor, const Loss& loss);
inline Loss operator*(const Loss& loss, double factor) { return factor * loss; }

}  // namespace tutti::dp
