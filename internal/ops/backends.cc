#include "tutti/internal/ops/backends.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>

namespace tutti::ops {

bool Accepts::covers(at::TensorList inputs, c10::DeviceType device) const {
  const auto takes = [&](at::ScalarType type) {
    return type == at::kFloat || (any_floating_type && at::isFloatingType(type)) ||
           (half_types && (type == at::kHalf || type == at::kBFloat16));
  };
  const auto suits = [&](const at::Tensor& tensor) {
    return !tensor.defined() ||
           (tensor.device().type() == device && (empty_tensors || tensor.numel() > 0) &&
            takes(tensor.scalar_type()));
  };
  // No kernel computes the tangents of forward-mode differentiation.
  return std::ranges::all_of(inputs, suits) &&
         !torch::autograd::isFwGradDefinedTensorList(inputs) &&
         (autocast || !at::autocast::is_autocast_enabled(device));
}

}  // namespace tutti::ops
