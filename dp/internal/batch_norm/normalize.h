#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "tutti/dp/internal/batch_norm/moments.h"

namespace tutti::dp::internal {

// BatchNorm of a shard x by moments that are known already, with the gradient, of any order, that
// it has when they are computed from the values. With a `name` they cover all members, who then
// meet once in the backward pass. `weight` and `bias` may be undefined.
at::Tensor normalize(const at::Tensor& x, const Moments& moments, const at::Tensor& weight,
                     const at::Tensor& bias, double eps, const std::optional<std::string>& name);

}  // namespace tutti::dp::internal
