#pragma once

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

namespace tutti::testing {

// ops::gated_depthwise_conv1d in elementary operators, so that Exact sees the terms that cancel in
// the gradient of a saturated gate.
inline at::Tensor gated_depthwise_by_definition(const at::Tensor& x, const at::Tensor& padding,
                                                const at::Tensor& weight) {
  const auto halves = x.chunk(2, 2);
  const int64_t taps = weight.size(2);
  const at::Tensor gated = (halves[0] * halves[1].sigmoid()).masked_fill(padding.unsqueeze(2), 0);
  return (at::constant_pad_nd(gated, {0, 0, (taps - 1) / 2, taps / 2}).unfold(1, taps, 1) *
          weight.squeeze(1))
      .sum(3);
}

}  // namespace tutti::testing
