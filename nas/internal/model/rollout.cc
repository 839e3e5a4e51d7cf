#include "tutti/nas/internal/model/rollout.h"

#include <ATen/Functions.h>

#include <stdexcept>

#include "tutti/device/to_device.h"
#include "tutti/dp/models/shared_moments.h"

namespace tutti::nas::internal {

at::Tensor by_sample(const at::Tensor& weights, at::Tensor rows, int64_t batch) {
  if (weights.dim() == 2) return weights.unsqueeze(0);
  const int64_t rollout = weights.size(1);
  if (rollout == 1) return weights.transpose(0, 1);
  if (!rows.defined() && dp::models::is_divided()) {
    throw std::invalid_argument(
        "a rollout batch needs each image's place in the whole batch: pass torch::arange(B) after "
        "the architecture");
  }
  if (!rows.defined()) rows = at::arange(batch, weights.options().dtype(at::kLong));
  if (rows.sizes() != at::IntArrayRef{batch} || rows.scalar_type() != at::kLong) {
    throw std::invalid_argument(
        c10::str("rows must be int64 [", batch, "], not ", rows.scalar_type(), " ", rows.sizes()));
  }
  return weights.transpose(0, 1).index_select(
      0, device::to_device(rows, weights.device()).remainder(rollout));
}

}  // namespace tutti::nas::internal
