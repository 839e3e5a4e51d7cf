#include "tutti/internal/ops/depthwise.h"

#include <ATen/Functions.h>

#include <cstdint>

namespace tutti::ops {

Tensors GatedDepthwise::reference(const Tensors& in) const {
  const at::Tensor x = at::glu(in[kX], 2).masked_fill(padding.unsqueeze(2), 0);
  const int64_t taps = in[kWeight].size(2);
  const at::Tensor y = at::conv1d(x.transpose(1, 2), in[kWeight], /*bias=*/{}, /*stride=*/1,
                                  /*padding=*/taps / 2, /*dilation=*/1, /*groups=*/x.size(2));
  return {y.narrow(2, 1 - taps % 2, x.size(1)).transpose(1, 2)};
}

at::Tensor gated_depthwise_conv1d(const at::Tensor& x, const at::Tensor& padding,
                                  const at::Tensor& weight) {
  TORCH_CHECK_VALUE(
      padding.dim() == 2 && weight.dim() == 3 && weight.size(1) == 1 &&
          x.sizes() == at::IntArrayRef({padding.size(0), padding.size(1), 2 * weight.size(0)}),
      "gated_depthwise_conv1d: ", x.sizes(), " does not fit the padding ", padding.sizes(),
      " and the weight ", weight.sizes());
  return run_fused(GatedDepthwise{padding.contiguous()}, {x, weight})[0];
}

}  // namespace tutti::ops
