#include "tutti/dp/torchscript.h"

#include <vector>

namespace tutti::dp::internal {
namespace {

class ScriptModule final : public AnyModule {
 public:
  explicit ScriptModule(const torch::jit::Module& module) : module_(module) {}

  Inventory inventory() const override {
    Inventory inventory;
    const auto append = [](const auto& named, NamedTensors& list) {
      for (const auto& [name, tensor] : named) {
        if (!tensor.defined()) continue;
        list.names.push_back(name);
        list.tensors.push_back(tensor);
      }
    };
    append(module_.named_parameters(), inventory.parameters);
    append(module_.named_buffers(), inventory.buffers);
    for (const auto& module : module_.modules()) inventory.training.push_back(module.is_training());
    return inventory;
  }

  void move_to(c10::Device device) override { module_.to(device); }

  void set_training(const std::vector<bool>& flags) override {
    size_t index = 0;
    for (auto module : module_.modules()) {
      const bool training = flags[index++];
      if (module.hasattr("training")) module.setattr("training", training);
    }
  }

 private:
  torch::jit::Module module_;
};

}  // namespace

std::unique_ptr<AnyModule> ModuleTraits<torch::jit::Module>::adapt(torch::jit::Module& module) {
  return std::make_unique<ScriptModule>(module);
}

}  // namespace tutti::dp::internal
