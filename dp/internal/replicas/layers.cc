#include "tutti/dp/internal/replicas/layers.h"

#include <c10/util/hash.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>

#include "tutti/dp/internal/replicas/random_state.h"

namespace tutti::dp::internal {
struct ModuleAccess;
}  // namespace tutti::dp::internal

// Cloneable is the friend of Module that may use its private parts.
template <>
class torch::nn::Cloneable<tutti::dp::internal::ModuleAccess> {
 public:
  // Copying into an existing module keeps its parent's handle to it valid.
  static void copy(Module& from, Module& to, c10::Device device) { to.clone_(from, device); }

  static size_t identity(const Module& module, size_t seed) {
    for (const auto& item : module.parameters_)
      seed = c10::hash_combine(seed, std::hash<void*>()(item->unsafeGetTensorImpl()));
    for (const auto& child : module.children_) seed = identity(*child.value(), seed);
    return seed;
  }
};

namespace tutti::dp::internal {
namespace {

namespace nn = torch::nn;

std::vector<std::weak_ptr<nn::Module>> weak_modules(const Inventory& inventory) {
  std::vector<std::weak_ptr<nn::Module>> modules;
  for (auto* module : inventory.modules) modules.push_back(module->weak_from_this());
  return modules;
}

// It has nothing but its children.
bool is_container(const nn::Module& module) {
  constexpr std::array<std::string_view, 5> kNames = {
      "torch::nn::SequentialImpl", "torch::nn::ModuleListImpl", "torch::nn::ModuleDictImpl",
      "torch::nn::ParameterListImpl", "torch::nn::ParameterDictImpl"};
  return typeid(module) == typeid(nn::Module) ||
         std::ranges::find(kNames, module.name()) != kNames.end();
}

template <class Layer, class... Others>
void copy_options(const nn::Module& from, nn::Module& to) {
  if (typeid(from) == typeid(Layer)) {
    dynamic_cast<Layer&>(to).options = dynamic_cast<const Layer&>(from).options;
  } else if constexpr (sizeof...(Others) > 0) {
    copy_options<Others...>(from, to);
  }
}

}  // namespace

bool is_stock(const nn::Module& layer) { return layer.name().starts_with("torch::nn::"); }

LayerPairs::LayerPairs(const Inventory& master, const Inventory& replica)
    : master_(weak_modules(master)), replica_(weak_modules(replica)) {}

bool LayerPairs::follow_replacements(const Inventory& master, const Inventory& replica,
                                     c10::Device device) {
  bool changed = master_.size() != master.modules.size() || replica_.size() != master_.size();
  bool copied = false;
  const size_t count = changed ? 0 : master_.size();
  for (size_t i = 1; i < count; ++i) {
    auto& layer = *master.modules[i];
    if (master_[i].lock().get() == &layer) continue;
    changed = true;
    if (replica_[i].lock().get() != replica.modules[i] || is_container(layer)) continue;
    if (!is_stock(layer)) {
      throw std::logic_error(
          c10::str("a ", layer.name(), " was replaced on the master alone, and the other ",
                   "replicas keep the plain members of the old one. Replace it on all "
                   "of them, with for_each_replica"));
    }
    // The copy initialises weights before it overwrites them, and replaces the layer's children.
    const RandomState random({device});
    const size_t descendants = layer.modules(/*include_self=*/false).size();
    nn::Cloneable<ModuleAccess>::copy(layer, *replica.modules[i], device);
    random.restore();
    i += descendants;
    copied = true;
  }
  if (changed && !copied) *this = {master, replica};
  return copied;
}

size_t identity_of_parameters(const Inventory& inventory) {
  if (inventory.modules.empty()) return 0;
  return nn::Cloneable<ModuleAccess>::identity(*inventory.modules[0], 0);
}

void copy_tunable_options(const Inventory& master, const Inventory& replica) {
  for (size_t i = 0; i < master.modules.size(); ++i) {
    copy_options<nn::DropoutImpl, nn::Dropout2dImpl, nn::Dropout3dImpl, nn::BatchNorm1dImpl,
                 nn::BatchNorm2dImpl, nn::BatchNorm3dImpl>(*master.modules[i], *replica.modules[i]);
  }
}

}  // namespace tutti::dp::internal
