#include "tutti/dp/internal/replicas/any_module.h"

#include <stdexcept>
#include <utility>

namespace tutti::dp::internal {
namespace {

void append(const torch::OrderedDict<std::string, at::Tensor>& own, const std::string& prefix,
            NamedTensors& list) {
  for (const auto& item : own) {
    list.names.push_back(prefix + item.key());
    list.tensors.push_back(item.value());
  }
}

void list_module(torch::nn::Module& module, const std::string& prefix, Inventory& inventory) {
  inventory.modules.push_back(&module);
  inventory.training.push_back(module.is_training());
  append(module.named_parameters(/*recurse=*/false), prefix, inventory.parameters);
  append(module.named_buffers(/*recurse=*/false), prefix, inventory.buffers);
  for (const auto& child : module.named_children()) {
    list_module(*child.value(), prefix + child.key() + ".", inventory);
  }
}

class NnModule final : public AnyModule {
 public:
  NnModule(std::shared_ptr<torch::nn::Module> module, std::span<const std::byte> object)
      : module_(std::move(module)), object_(object) {}

  Inventory inventory() const override {
    Inventory inventory;
    list_module(*module_, "", inventory);
    return inventory;
  }

  // Through the module, since RNNs override this to lay their weights out for cuDNN.
  void move_to(c10::Device device) override { module_->to(device); }

  void set_training(const std::vector<bool>& flags) override {
    const auto modules = inventory().modules;
    // train() also sets the children, which come later and are corrected in their turn.
    for (size_t i = 0; i < modules.size(); ++i) {
      if (modules[i]->is_training() != flags[i]) modules[i]->train(flags[i]);
    }
  }

  std::string member_bytes() const override {
    std::string bytes(reinterpret_cast<const char*>(object_.data()), object_.size());
    // A virtual base may lie beyond the part that we know.
    const auto base =
        static_cast<size_t>(reinterpret_cast<const std::byte*>(module_.get()) - object_.data());
    if (base < bytes.size()) bytes.erase(base, sizeof(torch::nn::Module));
    return bytes;
  }

  // The wrapper has one handle, and we have the other.
  bool is_held_elsewhere() const override { return module_.use_count() > 2; }

 private:
  std::shared_ptr<torch::nn::Module> module_;
  std::span<const std::byte> object_;
};

}  // namespace

std::unique_ptr<AnyModule> adapt_module(std::shared_ptr<torch::nn::Module> module,
                                        std::span<const std::byte> object) {
  if (!module) throw std::invalid_argument("the factory returned an empty module");
  return std::make_unique<NnModule>(std::move(module), object);
}

}  // namespace tutti::dp::internal
