#pragma once

#include <torch/types.h>

#include "tutti/audio/internal/clips.h"
#include "tutti/audio/internal/filter_bank.h"

// The CPU path for when no gradient is needed. It uses the caller's share of LibTorch's threads.
namespace tutti::audio::internal {

bool can_fuse(const FilterBank& bank, const Clips& clips, const Framing& framing);

// FilterBank::apply, if can_fuse().
torch::Tensor apply_fused(const FilterBank& bank, const Clips& clips, const Framing& framing);

// Standardises, in place, the first counts[b] frames of each band of contiguous float32 features.
void standardize_fused(const torch::Tensor& features, const torch::Tensor& counts, double guard);

}  // namespace tutti::audio::internal
