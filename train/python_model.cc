#include "tutti/train/python_model.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "tutti/internal/base/require.h"
#include "tutti/internal/values/visitor.h"
#include "tutti/train/internal/python/graph.h"
#include "tutti/train/internal/python/model_file.h"

namespace tutti::train {
namespace {

using base_internal::require;
using internal::Member;
using internal::ModelFile;

// The layer's name and the tensor's own.
std::pair<std::string, std::string> split_at_last_dot(const std::string& name) {
  const size_t dot = name.rfind('.');
  return {dot == std::string::npos ? "" : name.substr(0, dot), name.substr(dot + 1)};
}

void check_pair(const ModelFile& training, const ModelFile& evaluation) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const Member& member : training.graph().members) shapes[member.name] = member.shape;
  const auto refuse = [&](const auto&... parts) {
    throw std::runtime_error(
        c10::str(training.path().string(), " and ", evaluation.path().string(), parts...));
  };
  for (const Member& member : evaluation.graph().members) {
    if (!shapes.contains(member.name) || shapes[member.name] != member.shape)
      refuse(" are not of one model: they differ in '", member.name, "'");
  }
  const auto& first = training.graph().mode;
  const auto& second = evaluation.graph().mode;
  if (first && second && !first->is_training && second->is_training)
    refuse(" are swapped: give first the one that was written after model.train()");
}

class TensorFinder final : public values_internal::Visitor {
 public:
  at::Tensor tensor(const at::Tensor& tensor) override {
    places.push_back(path());
    return found = tensor;
  }

  std::vector<std::string> places;
  at::Tensor found;
};

}  // namespace

struct PythonModelImpl::Parts {
  struct Version {
    std::shared_ptr<ModelFile> file;
    std::unique_ptr<internal::Runner> runner = nullptr;
  };

  const ModelFile& file() const { return *versions.front().file; }

  internal::ModelState state;
  internal::StoredNames names;
  // The one for training comes first, and the one for evaluation last.
  std::vector<Version> versions;
  // It has the model's device and type: a weight, or an empty tensor if there is none.
  at::Tensor example;
};

PythonModelImpl::PythonModelImpl(std::unique_ptr<Parts> parts)
    : Module("tutti::train::PythonModel"), parts_(std::move(parts)) {}

PythonModelImpl::PythonModelImpl(const std::filesystem::path& file)
    : PythonModelImpl(std::make_unique<Parts>()) {
  const auto opened = ModelFile::open(file);
  parts_->versions.push_back({opened});
  build(opened->copy_weights());
  if (const auto& mode = opened->graph().mode) train(mode->is_training);
}

PythonModelImpl::PythonModelImpl(const std::filesystem::path& training,
                                 const std::filesystem::path& evaluation)
    : PythonModelImpl(std::make_unique<Parts>()) {
  const auto first = ModelFile::open(training), second = ModelFile::open(evaluation);
  check_pair(*first, *second);
  parts_->versions.push_back({first});
  parts_->versions.push_back({second});
  build(first->copy_weights());
  if (first->graph().mode) train();
}

PythonModelImpl::~PythonModelImpl() = default;

torch::nn::Module& PythonModelImpl::layer(const std::string& name) {
  if (name.empty()) return *this;
  auto& layer = parts_->state.layers[name];
  if (!layer) {
    const auto [parent, own] = split_at_last_dot(name);
    layer = this->layer(parent).register_module(own, std::make_shared<Module>("layer"));
  }
  return *layer;
}

void PythonModelImpl::build(const std::vector<at::Tensor>& weights) {
  const internal::Graph& graph = parts_->file().graph();
  std::map<size_t, std::string> registered;
  for (const Member& member : graph.members) {
    const at::Tensor& weight = parts_->state.tensors[member.name] = weights.at(member.weight);
    const auto [owner, own] = split_at_last_dot(member.name);
    const auto [first, is_first] = registered.emplace(member.weight, member.name);
    const bool is_saved = member.role != Member::Role::kUnsavedBuffer;
    // Listed twice, a tied weight would take two steps in LibTorch's optimizers.
    if (!is_first) {
      if (is_saved) parts_->names.tied[member.name] = first->second;
    } else if (member.role == Member::Role::kParameter) {
      layer(owner).register_parameter(own, weight, member.requires_grad);
    } else {
      layer(owner).register_buffer(own, weight);
      if (!is_saved) parts_->names.left_out.insert(member.name);
    }
  }
  const Member* floating = graph.first_float();
  parts_->example = floating ? weights.at(floating->weight) : at::empty({0}, c10::kFloat);
  for (auto& [file, runner] : parts_->versions) {
    for (const auto& flag : file->graph().flags) layer(flag.first);
    runner = file->graph().bind(parts_->state);
  }
  for (const auto& [name, is_training] : graph.flags) layer(name).train(is_training);
}

void PythonModelImpl::check_layers() const {
  const auto& mode = parts_->file().graph().mode;
  const bool has_one_file = parts_->versions.size() == 1;
  if (mode && has_one_file && mode->is_training != is_training()) {
    const char* held = mode->is_training ? "train()" : "eval()";
    throw std::invalid_argument(c10::str(
        "the module is in ", is_training() ? "train()" : "eval()", " mode, but its graph was ",
        "recorded in ", held, " mode, as its ", mode->sign, " shows. Call ", held, " on it, or ",
        "write a file for each mode, with\n  torch.export.export(model.train(), ...) and ",
        "torch.export.export(model.eval(), ...)\nand open PythonModel(\"train.pt2\", "
        "\"eval.pt2\")"));
  }
  for (const auto& [name, layer] : parts_->state.layers) {
    require(layer.use_count() > 1, "the layer '", name, "' was replaced, but it is part of the ",
            "graph. Replace it in Python, or put your layer after this module");
    require(!mode || layer->is_training() == is_training(), "the layer '", name, "' is in another ",
            "mode than its model, but a graph holds one mode. Set it in Python, before the export");
  }
}

c10::IValue PythonModelImpl::call(std::vector<c10::IValue> arguments, const Named& named) {
  // By now the factory has made every replica.
  for (const auto& version : parts_->versions) version.file->forget_weights();
  const auto& [file, runner] = is_training() ? parts_->versions.front() : parts_->versions.back();
  const internal::Setting setting{parts_->example.device(), parts_->example.scalar_type(),
                                  file->graph().stored_type()};
  try {
    check_layers();
    return runner->run(std::move(arguments), named, setting, is_training());
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(file->path().string() + ": " + error.what());
  }
}

at::Tensor PythonModelImpl::only_tensor(const c10::IValue& result) const {
  if (result.isTensor()) return result.toTensor();
  TensorFinder finder;
  values_internal::walk_ivalue(finder, result);
  require(finder.places.size() == 1, parts_->file().path().string(), " returns ",
          finder.places.size(), " tensors, ", c10::Join(" and ", finder.places),
          ", and forward() is for one. Use call()");
  return finder.found;
}

void PythonModelImpl::convert(std::optional<c10::Device> device,
                              std::optional<c10::ScalarType> type, bool non_blocking) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> tensors = parameters();
  std::ranges::copy(buffers(), std::back_inserter(tensors));
  tensors.push_back(parts_->example);
  for (const at::Tensor& tensor : tensors) {
    const auto options = tensor.options().device(device.value_or(tensor.device()));
    tensor.set_data(tensor.to(type && tensor.is_floating_point() ? options.dtype(type) : options,
                              non_blocking));
  }
}

void PythonModelImpl::to(c10::Device device, c10::ScalarType type, bool non_blocking) {
  convert(device, type, non_blocking);
}

void PythonModelImpl::to(c10::ScalarType type, bool non_blocking) {
  convert(std::nullopt, type, non_blocking);
}

void PythonModelImpl::to(c10::Device device, bool non_blocking) {
  convert(device, std::nullopt, non_blocking);
}

std::shared_ptr<torch::nn::Module> PythonModelImpl::clone(
    const std::optional<c10::Device>& device) const {
  const std::shared_ptr<PythonModelImpl> copy(new PythonModelImpl(std::make_unique<Parts>()));
  for (const auto& version : parts_->versions) copy->parts_->versions.push_back({version.file});
  std::vector<at::Tensor> weights;
  for (const Member& member : parts_->file().graph().members) {
    weights.resize(std::max(weights.size(), member.weight + 1));
    weights[member.weight] = at::empty({0}, member.type);
  }
  copy->build(weights);
  copy->copy_state(*this, device);
  return copy;
}

void PythonModelImpl::clone_(Module& other, const std::optional<c10::Device>& device) {
  copy_state(dynamic_cast<const PythonModelImpl&>(other), device);
}

void PythonModelImpl::copy_state(const PythonModelImpl& other,
                                 const std::optional<c10::Device>& device) {
  const auto copy = [&](const at::Tensor& from, const at::Tensor& to) {
    to.set_data(from.variable_data().to(device.value_or(from.device()), from.scalar_type(),
                                        /*non_blocking=*/false, /*copy=*/true));
    to.set_requires_grad(from.requires_grad());
  };
  copy(other.parts_->example, parts_->example);
  for (const auto& [name, tensor] : other.parts_->state.tensors)
    copy(tensor, parts_->state.tensors.at(name));
  train(other.is_training());
  for (const auto& [name, each] : other.parts_->state.layers)
    layer(name).train(each->is_training());
}

void PythonModelImpl::pretty_print(std::ostream& stream) const {
  stream << name() << "(" << parts_->file().path().string() << ")";
}

const internal::StoredNames& PythonModelImpl::stored_names() const { return parts_->names; }

}  // namespace tutti::train
