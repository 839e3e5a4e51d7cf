#include "tutti/train/internal/python/script.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/csrc/jit/serialization/import.h>

#include <map>
#include <mutex>
#include <utility>

#include "tutti/dp/models/script_parts.h"
#include "tutti/dp/models/whole_batch.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/io/module_state.h"
#include "tutti/train/internal/python/operators.h"

namespace tutti::train::internal {
namespace {

namespace jit = torch::jit;
using base_internal::require;

void list_nodes(jit::Block* block, std::vector<jit::Node*>& nodes, bool with_tasks) {
  for (jit::Node* node : block->nodes()) {
    nodes.push_back(node);
    for (jit::Block* inner : node->blocks()) list_nodes(inner, nodes, with_tasks);
    if (with_tasks && node->hasAttribute(c10::attr::Subgraph))
      list_nodes(node->g(c10::attr::Subgraph)->block(), nodes, with_tasks);
  }
}

std::vector<jit::Node*> nodes_of(jit::Graph& graph, bool with_tasks) {
  std::vector<jit::Node*> nodes;
  list_nodes(graph.block(), nodes, with_tasks);
  return nodes;
}

void refuse_harmful_operators(const jit::Module& module) {
  for (jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    const auto* scripted = jit::tryToGraphFunction(*function);
    if (scripted == nullptr) continue;
    for (const jit::Node* node : nodes_of(*scripted->graph(), /*with_tasks=*/true)) {
      const c10::FunctionSchema* schema = node->maybeSchema();
      if (schema == nullptr || is_harmless(*schema)) continue;
      require(false, "the operator ", schema->name(), " is refused, since it may reach beyond ",
              "its tensors. Take it out of the model:\n", node->sourceRange().str());
    }
  }
}

// A scripted model reads its flags as it runs, and a traced one has them as constants.
std::optional<Mode> traced_mode(jit::Graph& graph) {
  ModeSigns signs;
  for (const jit::Node* node : nodes_of(graph, /*with_tasks=*/true)) {
    if (node->kind() == c10::prim::GetAttr && node->s(c10::attr::name) == "training")
      return std::nullopt;
    if (const c10::FunctionSchema* schema = node->maybeSchema())
      signs.see(*schema, [&](size_t place) { return jit::toIValue(node->input(place)); });
  }
  return signs.mode();
}

// Gives the graph one more input: a tensor, whose device and type replace those that are constants.
void unfix_constants(jit::Graph& graph, c10::ScalarType stored) {
  const std::vector<jit::Node*> nodes = nodes_of(graph, /*with_tasks=*/false);
  jit::Value* example = graph.addInput()->setType(c10::TensorType::get());
  graph.setInsertPoint(graph.nodes().front());
  jit::Value* device = graph.insert(c10::prim::device, {example});
  jit::Value* type = graph.insert(c10::prim::dtype, {example});
  for (jit::Node* node : nodes) {
    const c10::FunctionSchema* schema = node->maybeSchema();
    graph.setInsertPoint(node);
    for (size_t place = 0; place < node->inputs().size(); ++place) {
      jit::Value* input = node->input(place);
      const auto constant = jit::toIValue(input);
      const bool is_named_device =
          input->node()->kind() == c10::aten::device && jit::toIValue(input->node()->input(0));
      if (is_named_device || (constant && constant->isDevice())) {
        node->replaceInput(place, device);
      } else if (constant && constant->isTensor() && constant->toTensor().dim() > 0) {
        node->replaceInput(place, constant->toTensor().scalar_type() == stored
                                      ? graph.insert(c10::aten::to, {input, device, type})
                                      : graph.insert(c10::aten::to, {input, device}));
      } else if (constant && constant->isInt() && constant->toInt() == static_cast<int>(stored) &&
                 schema != nullptr && schema->argumentIndexWithName("dtype") == place) {
        node->replaceInput(place, type);
      }
    }
  }
}

// Gives the graph one more input: whether BatchNorm may have one row, which Python's refuses.
void allow_one_row(jit::Graph& graph) {
  jit::Value* is_allowed = graph.addInput()->setType(c10::BoolType::get());
  for (jit::Node* node : nodes_of(graph, /*with_tasks=*/false)) {
    jit::Node* branch = node->owningBlock()->owningNode();
    if (node->kind() != c10::aten::format || branch == nullptr || branch->kind() != c10::prim::If)
      continue;
    const auto text = jit::constant_as<std::string>(node->input(0));
    if (!text || !text->starts_with("Expected more than 1 value per channel")) continue;
    graph.setInsertPoint(branch);
    jit::Value* is_refused = graph.insert(c10::aten::__not__, {is_allowed});
    branch->replaceInput(0, graph.insert(c10::aten::__and__, {branch->input(0), is_refused}));
  }
}

class ScriptGraph final : public Graph {
 public:
  ScriptGraph(const jit::Module& module, std::vector<at::Tensor>& weights);
  std::unique_ptr<Runner> bind(const ModelState& state) const override;

 private:
  friend class ScriptRunner;

  // Its tensors are empty. They stand for the members, also in lists such as an LSTM's.
  jit::Module pattern_;
  std::vector<at::Tensor> stand_ins_;
  // The bare interpreter, since TorchScript's optimiser would bring a BatchNorm of its own.
  jit::Code code_;
};

class ScriptRunner final : public Runner {
 public:
  ScriptRunner(const ScriptGraph& graph, const ModelState& state, const jit::Module& module)
      : graph_(graph), state_(state), module_(module), parts_(module) {}

  c10::IValue run(std::vector<c10::IValue> arguments, const jit::Kwargs& named,
                  const Setting& setting, bool is_training) override {
    const std::lock_guard lock(mutex_);
    for (dp::models::ScriptLayer& layer : parts_.layers) {
      layer.set_training(layer.name.empty() ? is_training
                                            : state_.layers.at(layer.name)->is_training());
    }
    arguments.insert(arguments.begin(), module_._ivalue());
    module_.get_method("forward").function().getSchema().checkAndNormalizeInputs(arguments, named);
    arguments.emplace_back(
        at::empty({0}, at::TensorOptions(setting.device).dtype(setting.follow(setting.stored))));
    arguments.emplace_back(dp::models::is_batch_norm_intercepted());
    const jit::GraphOptimizerEnabledGuard unoptimized(false);
    jit::InterpreterState(graph_.code_).run(arguments);
    take_assigned(parts_.buffers);
    take_assigned(parts_.attributes);
    return arguments.front();
  }

 private:
  // `self.count = self.count + 1` must change the registered buffer.
  void take_assigned(const std::vector<dp::models::ScriptTensor>& places) const {
    for (const dp::models::ScriptTensor& place : places) {
      const at::Tensor& registered = state_.tensors.at(place.name);
      const c10::IValue& value = place.owner->getSlot(place.slot);
      if (!value.isTensor() || value.toTensor().is_same(registered)) continue;
      registered.set_data(value.toTensor().variable_data());
      place.owner->setSlot(place.slot, registered);
    }
  }

  const ScriptGraph& graph_;
  const ModelState& state_;
  jit::Module module_;
  dp::models::ScriptParts parts_;
  std::mutex mutex_;
};

ScriptGraph::ScriptGraph(const jit::Module& module, std::vector<at::Tensor>& weights)
    : pattern_(module) {
  const dp::models::ScriptParts parts(module);
  std::map<io::Identity, size_t> places;
  const auto add = [&](const std::vector<dp::models::ScriptTensor>& tensors, Member::Role role) {
    for (const dp::models::ScriptTensor& each : tensors) {
      const at::Tensor tensor = each.get();
      const auto [place, is_new] = places.emplace(io::identity_of(tensor), weights.size());
      if (is_new) weights.push_back(tensor.variable_data());
      members.push_back({each.name, role, place->second, tensor.sizes().vec(), tensor.scalar_type(),
                         tensor.requires_grad()});
      stand_ins_.push_back(tensor);
    }
  };
  add(parts.parameters, Member::Role::kParameter);
  add(parts.buffers, Member::Role::kBuffer);
  add(parts.attributes, Member::Role::kUnsavedBuffer);
  for (const at::Tensor& tensor : stand_ins_) tensor.set_data(at::empty({0}, tensor.options()));
  for (const dp::models::ScriptLayer& layer : parts.layers)
    flags.emplace_back(layer.name, layer.is_training());

  const auto graph = module.get_method("forward").graph()->copy();
  jit::Inline(*graph);
  mode = traced_mode(*graph);
  unfix_constants(*graph, stored_type());
  allow_one_row(*graph);
  code_ = jit::Code(graph, "forward");
}

std::unique_ptr<Runner> ScriptGraph::bind(const ModelState& state) const {
  c10::IValue::HashIdentityIValueMap copies;
  for (size_t i = 0; i < members.size(); ++i)
    copies[stand_ins_[i]] = state.tensors.at(members[i].name);
  const c10::IValue copy = c10::IValue(pattern_._ivalue()).deepcopy(copies);
  return std::make_unique<ScriptRunner>(*this, state, copy.toModule());
}

}  // namespace

std::unique_ptr<Graph> read_script(const std::filesystem::path& path, Archive& archive,
                                   std::vector<at::Tensor>& weights) {
  for (const std::string& name : archive.names()) {
    require(!name.ends_with(".py") || archive.text(name).find("__setstate__") == std::string::npos,
            "it has a __setstate__, which would run before it can be checked. Take that out of the "
            "model, or write the file with torch.export");
  }
  const jit::Module module = jit::load(path.string(), c10::kCPU);
  require(module.find_method("forward").has_value(), "its module has no method forward");
  refuse_harmful_operators(module);
  return std::make_unique<ScriptGraph>(module, weights);
}

}  // namespace tutti::train::internal
