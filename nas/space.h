#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/container/sequential.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

// What a search needs to know of a space of image classifiers. MacroSpace and CellSpace implement
// it, and examples/own_space.cc adds a third.
namespace tutti::nas {

// One architecture: for each of the space's decisions, the number of its option, from 0.
using Choices = std::vector<int64_t>;

// What the networks of a space read and answer.
struct ImageTask {
  int64_t channels = 3;
  int64_t height = 32;
  int64_t width = 32;
  int64_t classes = 10;
};

// A part of a network, as a budget sees it.
struct Layer {
  // Layers with one name are alike, so only the first is timed and scored.
  std::string name;
  // Those of convolutions and linear layers, for one image.
  int64_t multiply_adds = 0;
  // The shape of its input for one image, without the batch's axis.
  std::vector<int64_t> input;
  // Builds it, with fresh weights.
  std::function<torch::nn::Sequential()> make;
};

// A supernet: one set of weights for every architecture of a space.
class SharedWeights : public torch::nn::Module {
 public:
  // Images [B, C, H, W] -> logits [B, classes]. It should run only the chosen layers.
  virtual at::Tensor forward(const at::Tensor& images, const Choices& choices) = 0;
};

// Several threads may call these at once. A search passes only choices that check() accepts.
class Space {
 public:
  virtual ~Space() = default;

  // How many options each decision has.
  virtual std::vector<int64_t> options() const = 0;

  // The layers of an architecture's network. Their costs add up to the network's.
  virtual std::vector<Layer> layers(const Choices& choices) const = 0;

  // A new supernet, with weights from LibTorch's generator.
  virtual std::shared_ptr<SharedWeights> supernet() const = 0;

  // An architecture's own network, with fresh weights. By default, its layers in a row.
  virtual torch::nn::Sequential network(const Choices& choices) const;

  // If several choices build the same network, one of them that stands for all.
  virtual Choices canonical(const Choices& choices) const { return choices; }

  // One line for the user. By default the numbers, with commas.
  virtual std::string genotype(const Choices& choices) const;

  // Throws std::invalid_argument unless there is one valid option for each decision.
  void check(const Choices& choices) const;
};

int64_t multiply_adds(const std::vector<Layer>& layers);

}  // namespace tutti::nas
