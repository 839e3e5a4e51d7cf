#pragma once

#include <ATen/core/ivalue.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/container/any.h>
#include <torch/nn/pimpl.h>

#include <concepts>
#include <filesystem>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <unordered_map>
#include <vector>

#include "tutti/train/internal/stored_names.h"

#ifdef TUTTI_NO_FILE_FORMATS
#error \
    "PythonModel needs nlohmann/json and zlib. Install them, or add their prefix to CMAKE_PREFIX_PATH."
#endif

namespace tutti::train {

// A model that Python wrote with torch.export.save or as TorchScript, as an ordinary module.
//
//   train::PythonModel net("model.pt2");
//   torch::Tensor y = net->forward(x);
//
// It starts on the CPU, in the mode that it was saved in. Parameters and buffers have their Python
// names, and a tied one is listed once. docs/python_models.md has the rules and the limits.
class PythonModelImpl : public torch::nn::Module, public internal::HasStoredNames {
 public:
  using Named = std::unordered_map<std::string, c10::IValue>;

  // Throws std::runtime_error, with the path, for a file that is damaged or that Tutti cannot run.
  explicit PythonModelImpl(const std::filesystem::path& file);
  // A graph for train() and one for eval(), on the weights of the first.
  PythonModelImpl(const std::filesystem::path& training, const std::filesystem::path& evaluation);
  PythonModelImpl(const PythonModelImpl&) = delete;
  ~PythonModelImpl() override;

  // call() for a model that takes tensors, and whose result holds just one.
  template <std::convertible_to<at::Tensor>... Tensors>
  at::Tensor forward(const Tensors&... inputs) {
    return only_tensor(call({c10::IValue(at::Tensor(inputs))...}));
  }

  // Takes the arguments of Python's forward by position and by name. Those that were constants in
  // the export may be left out. Tuples, lists and dicts stay what they are, and a class with named
  // fields is a dict:
  //
  //   net->call({}, {{"input_ids", ids}}).toGenericDict().at("logits").toTensor()
  //
  // Throws std::invalid_argument if the graph does not serve these inputs or the module's mode.
  c10::IValue call(std::vector<c10::IValue> arguments, const Named& named = {});

  // As in Python, a type applies only to floating-point tensors.
  void to(c10::Device device, c10::ScalarType type, bool non_blocking = false) override;
  void to(c10::ScalarType type, bool non_blocking = false) override;
  void to(c10::Device device, bool non_blocking = false) override;
  std::shared_ptr<Module> clone(
      const std::optional<c10::Device>& device = std::nullopt) const override;
  void pretty_print(std::ostream& stream) const override;

 private:
  struct Parts;

  explicit PythonModelImpl(std::unique_ptr<Parts> parts);
  // Registers `weights` and the layers, and binds the graphs to them.
  void build(const std::vector<at::Tensor>& weights);
  Module& layer(const std::string& name);
  void check_layers() const;
  void convert(std::optional<c10::Device> device, std::optional<c10::ScalarType> type,
               bool non_blocking);
  at::Tensor only_tensor(const c10::IValue& result) const;
  void copy_state(const PythonModelImpl& other, const std::optional<c10::Device>& device);
  void clone_(Module& other, const std::optional<c10::Device>& device) override;
  const internal::StoredNames& stored_names() const override;

  std::unique_ptr<Parts> parts_;
};

class PythonModel : public torch::nn::ModuleHolder<PythonModelImpl> {
 public:
  using ModuleHolder::ModuleHolder;
  using Impl = PythonModelImpl;

  // The base's does not find a forward that is a template.
  at::Tensor operator()(const auto&... inputs) { return get()->forward(inputs...); }
};

}  // namespace tutti::train

// torch::nn::Sequential reads a module's inputs from the type of its forward, which is a template
// here. In a Sequential it takes one tensor.
template <>
inline torch::nn::AnyModule::AnyModule(std::shared_ptr<tutti::train::PythonModelImpl> module)
    : content_(std::make_unique<AnyModuleHolder<tutti::train::PythonModelImpl, const at::Tensor&>>(
          std::move(module))) {}
