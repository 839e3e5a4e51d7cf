#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/nas/space.h"

// The space of NAS-Bench-Macro (Su et al. 2021): a stem, eight layers in three stages, and a head.
// Each layer is one of three blocks:
//
//   0  the identity, or a strided 1x1 convolution where a stage begins
//   1  an inverted residual with a 3x3 kernel and an expansion of 3
//   2  an inverted residual with a 5x5 kernel and an expansion of 6
//
// Images are [B, C, H, W], of any size, and results are logits [B, classes]. BatchNorm follows
// dp::Options::batch_norm. As for any module, one thread at a time may train one. Bad shapes or
// choices throw std::invalid_argument.
namespace tutti::nas {

namespace internal {
class MacroBlock;
}  // namespace internal

inline constexpr int64_t kMacroLayers = 8;
inline constexpr int64_t kMacroBlocks = 3;

class MacroSpace : public Space {
 public:
  explicit MacroSpace(const ImageTask& task = {});

  std::vector<int64_t> options() const override;
  std::vector<Layer> layers(const Choices& choices) const override;
  std::shared_ptr<SharedWeights> supernet() const override;
  // Identities move to the end of their stage.
  Choices canonical(const Choices& choices) const override;
  // The eight digits, such as "12010210".
  std::string genotype(const Choices& choices) const override;

 private:
  ImageTask task_;
};

// The network of one architecture.
class MacroNetworkImpl : public torch::nn::Module {
 public:
  explicit MacroNetworkImpl(const Choices& choices, const ImageTask& task = {});

  at::Tensor forward(const at::Tensor& images);

  const Choices& choices() const { return choices_; }
  const ImageTask& task() const { return task_; }

 private:
  Choices choices_;
  ImageTask task_;
  std::vector<std::shared_ptr<internal::MacroBlock>> blocks_;
};
TORCH_MODULE(MacroNetwork);

// Every block of every layer. It holds no architecture itself.
//
//   parallel.forward(images, dp::shared(choices));
//   parallel.forward(images, dp::shared(weights), torch::arange(images.size(0)));
class MacroSupernetImpl : public SharedWeights {
 public:
  explicit MacroSupernetImpl(const ImageTask& task = {});

  // Runs only the chosen blocks. The others get no gradient and keep their statistics.
  at::Tensor forward(const at::Tensor& images, const Choices& choices) override;

  // Runs every block, and adds up each layer's three by `weights`. Those are [8, 3], or [8, R, 3]
  // for a rollout batch. `rows` and `detach_arch` are as for SupernetImpl::forward.
  at::Tensor forward(const at::Tensor& images, const at::Tensor& weights,
                     const at::Tensor& rows = {}, bool detach_arch = true);

 private:
  std::shared_ptr<internal::MacroBlock> stem_;
  std::vector<std::vector<std::shared_ptr<internal::MacroBlock>>> layers_;
  std::shared_ptr<internal::MacroBlock> head_;
};
TORCH_MODULE(MacroSupernet);

// Reads eight digits, or the contents of a genotype.json. Throws std::invalid_argument with the
// cause.
Choices parse_macro_genotype(std::string_view text);

// From a folder that //nas:train wrote: on the CPU, in eval mode. Its config.json says how images
// must be scaled. Throws std::runtime_error with the path and the cause.
MacroNetwork load_macro_network(const std::filesystem::path& folder);

}  // namespace tutti::nas
