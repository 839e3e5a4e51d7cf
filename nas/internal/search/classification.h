#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/nas/internal/data/feed.h"
#include "tutti/nas/space.h"

// The loss and the accuracy of an image classifier. Searching and training share them.
namespace tutti::nas::internal {

// The most held-out images that a search judges by.
inline constexpr int64_t kMostJudges = 1000;

ImageTask task_of(const ImageSet& set);

// An epoch's batches. With few images, it goes through them again until there are `fewest`. A last
// batch of one image is left out: once that has shrunk to a pixel, BatchNorm has no variance.
std::vector<std::vector<int64_t>> epoch_batches(const Feed& feed, int64_t batch_size, uint64_t seed,
                                                int64_t epoch, int64_t fewest = 1);

// Switches the stock dropout layers, and leaves the others in their mode.
void set_dropout(torch::nn::Module& net, bool on);

// Summed over the rows, in at least float32.
at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& labels,
                             double label_smoothing = 0);

// In percent, over the feed's first `most` images. Each rank classifies its share, without
// gradients.
double accuracy(const Feed& feed, int64_t most, const dp::ProcessGroup& group,
                const std::function<at::Tensor(const at::Tensor& images)>& logits);

}  // namespace tutti::nas::internal
