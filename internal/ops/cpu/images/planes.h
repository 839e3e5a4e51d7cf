#pragma once

#include <atomic>
#include <cstdint>

#include "tutti/internal/ops/cpu/images/job.h"

// The image kernels that slide a window. A piece is an image.
namespace tutti::ops::cpu {

// Also each image's mean and summed squared deviations, [pieces, 2, out_channels], unless that is
// null.
void filter_images(const ImageJob& job, float* moments, std::atomic<int64_t>& next);

void filter_images_back(const ImageJob& job, const ImageGradients& gradients,
                        std::atomic<int64_t>& next);

}  // namespace tutti::ops::cpu
