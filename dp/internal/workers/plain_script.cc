#include "tutti/dp/internal/workers/plain_script.h"

#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <set>

namespace tutti::dp::internal {
namespace {

namespace jit = torch::jit;

// Whether the optimiser has fused operators, or put its own derivatives in their place.
bool is_rewritten(const jit::Block* block) {
  static const auto inlined_batch_norm = c10::Symbol::aten("_batch_norm_impl_index");
  for (const jit::Node* node : block->nodes()) {
    const bool is_task = node->kind() == c10::prim::fork || node->kind() == c10::prim::awaitable;
    if (node->kind() == inlined_batch_norm ||
        (node->hasAttribute(c10::attr::Subgraph) && !is_task) ||
        std::ranges::any_of(node->blocks(), is_rewritten)) {
      return true;
    }
  }
  return false;
}

// A loaded model has one. Modules that were made in C++ have one each.
void add_units(c10::ivalue::Object& module,
               std::set<std::shared_ptr<jit::CompilationUnit>>& units) {
  units.insert(module.compilation_unit());
  for (const auto& slot : module.slots()) {
    if (slot.isModule()) add_units(*slot.toObject(), units);
  }
}

void discard_if_rewritten(jit::GraphExecutor& executor) {
  jit::Stack none;
  if (executor.isOptimized() && is_rewritten(executor.getPlanFor(none).graph->block()))
    executor.debugFlushCompilationCache();
}

// Any of the module's functions may be called, and may have run by itself before.
void discard_rewritten_graphs(c10::ivalue::Object& module) {
  std::set<std::shared_ptr<jit::CompilationUnit>> units;
  add_units(module, units);
  // Replicas may share their functions. Each passes here before it runs one.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  for (const auto& unit : units) {
    for (jit::Function* function : unit->get_functions()) {
      if (auto* scripted = jit::tryToGraphFunction(*function))
        discard_if_rewritten(scripted->get_executor());
    }
  }
}

// The profiler's callback is the one place that sees a module which a model keeps as a member. It
// comes before a method chooses its graph, and again for each call inside that graph.
std::unique_ptr<at::ObserverContext> before_method(const at::RecordFunction& call) {
  const auto inputs = call.inputs();
  if (!inputs.empty() && inputs[0].isModule() && jit::currentCallstack().empty())
    discard_rewritten_graphs(*inputs[0].toObject());
  return nullptr;
}

}  // namespace

PlainScript::PlainScript()
    : callback_(at::addThreadLocalCallback(at::RecordFunctionCallback(&before_method)
                                               .needsInputs(true)
                                               .scopes({at::RecordScope::TORCHSCRIPT_FUNCTION}))) {}

PlainScript::~PlainScript() { at::removeCallback(callback_); }

}  // namespace tutti::dp::internal
