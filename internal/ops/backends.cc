#include "tutti/internal/ops/backends.h"

#include <ATen/autocast_mode.h>

#include <algorithm>

namespace tutti::ops {

bool Accepts::covers(at::TensorList inputs, c10::DeviceType device) const {
  const auto suits = [&](const at::Tensor& tensor) {
    return !tensor.defined() ||
           (tensor.device().type() == device && (empty_tensors || tensor.numel() > 0) &&
            (any_floating_type ? tensor.is_floating_point() : tensor.scalar_type() == at::kFloat));
  };
  return std::ranges::all_of(inputs, suits) &&
         (autocast || !at::autocast::is_autocast_enabled(device));
}

}  // namespace tutti::ops
