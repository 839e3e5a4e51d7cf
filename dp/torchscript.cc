#include "tutti/dp/torchscript.h"

#include <vector>

#include "tutti/dp/models/script_parts.h"

namespace tutti::dp::internal {
namespace {

using models::ScriptLayer;
using models::ScriptParts;
using models::ScriptTensor;

class ScriptModule final : public AnyModule {
 public:
  explicit ScriptModule(const torch::jit::Module& module) : module_(module) {}

  Inventory inventory() const override {
    const ScriptParts parts(module_);
    const auto named = [](const std::vector<ScriptTensor>& tensors) {
      NamedTensors list;
      for (const ScriptTensor& tensor : tensors) {
        list.names.push_back(tensor.name);
        list.tensors.push_back(tensor.get());
      }
      return list;
    };
    Inventory inventory;
    inventory.parameters = named(parts.parameters);
    inventory.buffers = named(parts.buffers);
    for (const ScriptLayer& layer : parts.layers) inventory.training.push_back(layer.is_training());
    return inventory;
  }

  void move_to(c10::Device device) override { module_.to(device); }

  void set_training(const std::vector<bool>& flags) override {
    ScriptParts parts(module_);
    for (size_t i = 0; i < parts.layers.size(); ++i) parts.layers[i].set_training(flags[i]);
  }

 private:
  torch::jit::Module module_;
};

}  // namespace

std::unique_ptr<AnyModule> ModuleTraits<torch::jit::Module>::adapt(torch::jit::Module& module) {
  return std::make_unique<ScriptModule>(module);
}

}  // namespace tutti::dp::internal
