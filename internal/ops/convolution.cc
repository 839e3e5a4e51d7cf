#include "tutti/internal/ops/convolution.h"

#include <ATen/ops/conv2d.h>

namespace tutti::ops {

Tensors Convolution::reference(const Tensors& in) const {
  return {at::conv2d(in[kX].permute({0, 3, 1, 2}), in[kWeight], in[kBias], stride, padding,
                     /*dilation=*/1, groups)
              .permute({0, 2, 3, 1})};
}

}  // namespace tutti::ops
