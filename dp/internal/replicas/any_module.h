#pragma once

#include <torch/nn/module.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

// Hides whether a model is a torch::nn::Module or TorchScript. Replication needs only its
// registered tensors and its training flags.
namespace tutti::dp::internal {

// Tensors under their dotted names. A tied tensor is listed once, under its first.
struct NamedTensors {
  std::vector<std::string> names;
  std::vector<at::Tensor> tensors;
};

// What a module has registered now.
struct Inventory {
  NamedTensors parameters;
  NamedTensors buffers;
  // Parents come before their children.
  std::vector<bool> training;
  // In the same order; empty for TorchScript.
  std::vector<torch::nn::Module*> modules;
};

// What replication needs from a model, whether it is a torch::nn::Module or TorchScript.
class AnyModule {
 public:
  virtual ~AnyModule() = default;
  // Tied tensors may still be listed more than once.
  virtual Inventory inventory() const = 0;
  virtual void move_to(c10::Device device) = 0;
  virtual void set_training(const std::vector<bool>& flags) = 0;
  // The bytes of the members of the model's own class, as far as its type is known.
  virtual std::string member_bytes() const { return {}; }
  // Whether the factory has kept a handle to it.
  virtual bool is_held_elsewhere() const { return false; }
};

// `object` is the module's memory.
std::unique_ptr<AnyModule> adapt_module(std::shared_ptr<torch::nn::Module> module,
                                        std::span<const std::byte> object);
template <class Impl>
std::unique_ptr<AnyModule> adapt_module(const std::shared_ptr<Impl>& module) {
  return adapt_module(module, {reinterpret_cast<const std::byte*>(module.get()), sizeof(Impl)});
}

// How the wrapper handles a kind of model. tutti/dp/torchscript.h adds one.
template <class Net>
struct ModuleTraits {
  static std::unique_ptr<AnyModule> adapt(Net& net) {
    if constexpr (std::is_convertible_v<Net, std::shared_ptr<torch::nn::Module>>) {
      if constexpr (requires { adapt_module(net); }) return adapt_module(net);
      return adapt_module(std::shared_ptr<torch::nn::Module>(net));
    } else {
      static_assert(std::is_base_of_v<torch::detail::ModuleHolderIndicator, Net>,
                    "The factory must return a torch::nn::ModuleHolder or a std::shared_ptr to a "
                    "module. For a torch::jit::Module, include tutti/dp/torchscript.h.");
      return adapt_module(net.is_empty() ? nullptr : net.ptr());
    }
  }

  template <class... Args>
  static auto forward(Net& net, Args&... arguments) {
    return net->forward(arguments...);
  }
};

// The model of a wrapper that has none.
struct NoModule {};

template <>
struct ModuleTraits<NoModule> {
  static std::unique_ptr<AnyModule> adapt(NoModule& /*net*/) {
    return adapt_module(std::make_shared<torch::nn::Module>());
  }
};

template <class Net>
concept HasModule = !std::is_same_v<Net, NoModule>;

}  // namespace tutti::dp::internal
