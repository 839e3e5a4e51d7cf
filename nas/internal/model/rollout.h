#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace tutti::nas::internal {

// Gives each of `batch` images its architecture: [N, ops] or [N, R, ops] -> [B or 1, N, ops]. Image
// i gets number rows[i] mod R. Throws std::invalid_argument for bad rows, or none in a shard.
at::Tensor by_sample(const at::Tensor& weights, at::Tensor rows, int64_t batch);

}  // namespace tutti::nas::internal
