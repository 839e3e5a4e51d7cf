#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tutti/nas/architecture.h"
#include "tutti/nas/genotype.h"
#include "tutti/nas/search_space.h"
#include "tutti/nas/shape.h"

namespace tutti::nas {

namespace internal {
struct Affine;
class Backbone;
class MixedCell;
}  // namespace internal

struct SupernetOptions {
  SearchSpace space = {};
  Shape shape = {};
  // One in this many channels goes through the operations; PC-DARTS has 4. It must divide the
  // channels.
  int64_t partial_channels = 1;
};

// A discrete candidate with BatchNorm statistics of its own. They hold until the weights change.
class Calibrated {
  friend class SupernetImpl;
  Genotype genotype_;
  std::shared_ptr<const std::vector<internal::Affine>> statistics_;
};

// One set of weights for every architecture of a cell space. It holds no architecture itself.
//
//   parallel.forward(images, dp::shared(architecture), torch::arange(images.size(0)));
//   parallel.forward(images, dp::shared(genotype));
//
// Images are [B, C, H, W], of any size, and the result is logits [B, classes]. BatchNorm follows
// dp::Options::batch_norm. No call waits for the device. As for any module, one thread at a time
// may train it. Bad options, shapes or candidates throw std::invalid_argument.
class SupernetImpl : public torch::nn::Module {
 public:
  explicit SupernetImpl(const SupernetOptions& options = {});

  // Runs every operation. With a rollout batch of R, image i uses architecture rows[i] mod R.
  // `rows` is int64 [B]: each image's place in the whole batch. It defaults to 0, 1, ..., except in
  // a shard of a batch, where that would be wrong. With `detach_arch` the architecture gets no
  // gradient.
  at::Tensor forward(const at::Tensor& images, const Architecture& architecture,
                     const at::Tensor& rows = {}, bool detach_arch = true);

  // Runs only the chosen operations. The others get no gradient and keep their statistics.
  at::Tensor forward(const at::Tensor& images, const Genotype& genotype);

  // The running statistics belong to no single candidate, so this measures the genotype's own on
  // `images`. It and the next change nothing, in any mode, and involve no other replica.
  Calibrated calibrate(const at::Tensor& images, const Genotype& genotype) const;
  at::Tensor forward(const at::Tensor& images, const Calibrated& candidate) const;

  // The multiply-adds of the operations on the edges for one image, 0-d: each one's own times its
  // weight, and the mean over a rollout batch. Differentiable. one_hot() gives a genotype's
  // weights.
  at::Tensor flops(const Architecture& architecture, int64_t height, int64_t width) const;

  const SupernetOptions& options() const { return options_; }

 private:
  struct Pass;

  SupernetOptions options_;
  std::shared_ptr<internal::Backbone> backbone_;
  std::vector<std::shared_ptr<internal::MixedCell>> cells_;
};
TORCH_MODULE(Supernet);

}  // namespace tutti::nas
