#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <filesystem>
#include <memory>
#include <tuple>
#include <vector>

#include "tutti/nas/genotype.h"
#include "tutti/nas/shape.h"

namespace tutti::nas {

namespace internal {
class AuxiliaryHead;
class Backbone;
class FixedCell;
}  // namespace internal

struct NetworkOptions {
  Shape shape = {.channels = 36, .cells = 20};
  // A second classifier after the last reduction, for training.
  bool auxiliary = false;
};

// The network that a genotype describes. Images are [B, C, H, W], of any size. BatchNorm follows
// dp::Options::batch_norm. No call waits for the device. As for any module, one thread at a time
// may train it. Bad options, shapes or genotypes throw std::invalid_argument.
class NetworkImpl : public torch::nn::Module {
 public:
  explicit NetworkImpl(const Genotype& genotype, const NetworkOptions& options = {});

  // Logits [B, classes].
  at::Tensor forward(const at::Tensor& images);

  // Also the auxiliary head's logits, or an undefined tensor without one. In training mode each
  // image loses each operation but the identities with probability `drop_path`, below 1. That draws
  // from a kernels::RowRandom if one lives, or else from LibTorch's CPU generator.
  std::tuple<at::Tensor, at::Tensor> forward_training(const at::Tensor& images, double drop_path);

  const Genotype& genotype() const { return genotype_; }
  const NetworkOptions& options() const { return options_; }

 private:
  std::tuple<at::Tensor, at::Tensor> run(const at::Tensor& images, double drop_path,
                                         bool auxiliary);

  Genotype genotype_;
  NetworkOptions options_;
  std::shared_ptr<internal::Backbone> backbone_;
  std::vector<std::shared_ptr<internal::FixedCell>> cells_;
  std::shared_ptr<internal::AuxiliaryHead> auxiliary_;
};
TORCH_MODULE(Network);

// From a folder that //nas:train wrote: on the CPU, in eval mode. Its config.json says how images
// must be scaled. Throws std::runtime_error with the path and the cause.
Network load_network(const std::filesystem::path& folder);

}  // namespace tutti::nas
