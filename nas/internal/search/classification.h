#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

#include "tutti/dp/collective/process_group.h"
#include "tutti/nas/internal/data/feed.h"

// The loss and the accuracy of an image classifier. Searching and training share them.
namespace tutti::nas::internal {

// Summed over the rows, in at least float32.
at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& labels);

// In percent, over the feed's first `most` images. Each rank classifies its share, without
// gradients.
double accuracy(const Feed& feed, int64_t most, const dp::ProcessGroup& group,
                const std::function<at::Tensor(const at::Tensor& images)>& logits);

}  // namespace tutti::nas::internal
