#pragma once

#include <atomic>
#include <cstdint>

#include "tutti/internal/ops/cpu/images/job.h"

// The image kernels for ImageJob::is_pointwise(). A piece is a run of pixels, from any images.
namespace tutti::ops::cpu {

// Also each piece's mean and summed squared deviations, [pieces, 2, out_channels], unless that is
// null.
void multiply_pixels(const ImageJob& job, float* moments, std::atomic<int64_t>& next);

void multiply_pixels_back(const ImageJob& job, const ImageGradients& gradients,
                          std::atomic<int64_t>& next);

}  // namespace tutti::ops::cpu
