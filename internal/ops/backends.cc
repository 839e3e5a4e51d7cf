#include "tutti/internal/ops/backends.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>

namespace tutti::ops {
namespace {

// Whether its values lie in memory as its strides say: it is not sparse, batched, negated or such.
bool is_ordinary(const at::Tensor& tensor, c10::DeviceType device) {
  const auto keys = tensor.key_set() - c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                    c10::autocast_dispatch_keyset;
  return keys == c10::DispatchKeySet(c10::computeDispatchKey(at::kFloat, at::kStrided, device));
}

}  // namespace

bool Accepts::covers(at::TensorList inputs, c10::DeviceType device) const {
  const auto takes = [&](at::ScalarType type) {
    return type == at::kFloat || (any_floating_type && at::isFloatingType(type)) ||
           (half_types && (type == at::kHalf || type == at::kBFloat16));
  };
  const auto suits = [&](const at::Tensor& tensor) {
    return !tensor.defined() ||
           (is_ordinary(tensor, device) && (empty_tensors || tensor.numel() > 0) &&
            takes(tensor.scalar_type()));
  };
  return std::ranges::all_of(inputs, suits) &&
         (tangents || !torch::autograd::isFwGradDefinedTensorList(inputs)) &&
         (autocast || !at::autocast::is_autocast_enabled(device));
}

}  // namespace tutti::ops
