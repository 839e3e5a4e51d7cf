#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <vector>

#include "tutti/dp/internal/replicas/any_module.h"

// A layer is more than its tensors: a dropout has a rate, and a convolution a stride. This follows
// the layers that the user replaces or retunes on the master alone, as for fine-tuning.
namespace tutti::dp::internal {

// Whether its class is one of LibTorch's.
bool is_stock(const torch::nn::Module& layer);

// The modules that a master and one replica had when they were last known to be alike.
class LayerPairs {
 public:
  LayerPairs() = default;
  LayerPairs(const Inventory& master, const Inventory& replica);

  // Gives the replica a copy of each stock layer that the master alone has replaced, and returns
  // whether there was one. A layer of the user's own class cannot be copied, which is an error. The
  // inventories must match in structure.
  bool follow_replacements(const Inventory& master, const Inventory& replica, c10::Device device);

 private:
  using Modules = std::vector<std::weak_ptr<torch::nn::Module>>;

  Modules master_;
  Modules replica_;
};

// A number that changes when a parameter is registered or replaced anywhere in the model. It is
// much cheaper than a new inventory.
size_t identity_of_parameters(const Inventory& inventory);

// Copies the options of stock dropout and BatchNorm, which people change during training.
void copy_tunable_options(const Inventory& master, const Inventory& replica);

}  // namespace tutti::dp::internal
