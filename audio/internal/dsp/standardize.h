#pragma once

#include <torch/types.h>

namespace tutti::audio::internal {

// Over the first counts[b] frames of features [B, bands, frames], each band loses its mean and is
// divided by its deviation (with n - 1) plus `guard`. The features must be contiguous and zero past
// those frames. Works in place, so that a long clip needs no second copy.
torch::Tensor standardized(const torch::Tensor& features, const torch::Tensor& counts,
                           double guard);

// What a back end provides. It is never asked for a gradient.
struct StandardizeKernel {
  void (*in_place)(const torch::Tensor& features, const torch::Tensor& counts, double guard);
};

}  // namespace tutti::audio::internal
