#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/internal/io/json.h"
#include "tutti/nas/internal/data/image_format.h"
#include "tutti/nas/internal/data/image_set.h"

// Cuts a set of images into batches, and augments them. An image's augmentation depends on its
// place in the batch, and not on the rank that gets it.
namespace tutti::nas::internal {

// In pixels.
struct Augmentation {
  // The image moves by up to this much each way, over black.
  int64_t shift = 0;
  bool flip = false;
  // The side of a square that is blanked.
  int64_t cutout = 0;
};

// This rank's share of a batch, on the CPU.
struct Batch {
  at::Tensor images;  // [B, C, H, W], of the default floating type
  at::Tensor labels;
  // Each image's place in the whole batch.
  at::Tensor rows;
};

// Turns a set's images into batches, which are the same for any number of ranks.
class Feed {
 public:
  // `shards` is the wrapper's dp::Options::shards.
  Feed(ImageSet set, Scaling scaling, dp::ProcessGroup group = {}, int64_t shards = 0);

  const ImageSet& set() const { return set_; }

  // The images of each batch of all ranks. Without a seed they are in order.
  std::vector<std::vector<int64_t>> batches(int64_t batch_size, std::optional<uint64_t> seed = {},
                                            int64_t epoch = 0) const;

  // The augmentation of an image depends on the seed, the step and its place in `items`.
  Batch take(const std::vector<int64_t>& items, const Augmentation& augmentation = {},
             uint64_t seed = 0, int64_t step = 0) const;

  // The first `count` images, whole on every rank.
  Batch first(int64_t count) const;

  // For config.json: what the network's inputs and outputs mean.
  io::Json describe() const;
  // For a run's plan.
  std::string checksum() const;

 private:
  ImageSet set_;
  Scaling scaling_;
  dp::ProcessGroup group_;
  int64_t shards_;
};

// The set in an order that depends on the seed, and at most `most` of it.
ImageSet shuffled(const ImageSet& set, uint64_t seed, int64_t most);

}  // namespace tutti::nas::internal
