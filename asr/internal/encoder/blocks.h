#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/encoder/linear.h"

// The Conformer's stack of blocks. Each block is a feed-forward layer, self-attention, a
// convolution and another feed-forward layer.
namespace tutti::asr::internal {

class Block;

// The encoder after its subsampling.
class ConformerBlocksImpl : public torch::nn::Module {
 public:
  explicit ConformerBlocksImpl(const ConformerOptions& options);

  // x [B, T, width], finite even in the padding, and lengths [B] on its device -> [B, T, width],
  // zero in the padding.
  at::Tensor forward(at::Tensor x, const at::Tensor& lengths) {
    return forward_some(std::move(x), lengths, 0, blocks_.size());
  }
  // Only the blocks from `begin` to `end`.
  at::Tensor forward_some(at::Tensor x, const at::Tensor& lengths, size_t begin, size_t end);

  // Trades the weights for packed ones, in eval mode. `positions` are the relative_positions of the
  // longest clip to come. Then only forward_frozen() works, from any threads.
  void freeze(const Freezing& how, const at::Tensor& positions);
  // [all frames, width] -> the same. The clips follow one another, so no work goes to padding. Each
  // has a frame. It overwrites its argument.
  at::Tensor forward_frozen(const at::Tensor& clips, at::IntArrayRef lengths);

 private:
  std::vector<std::shared_ptr<Block>> blocks_;
};
TORCH_MODULE(ConformerBlocks);

}  // namespace tutti::asr::internal
