#include "tutti/dp/internal/check/operators.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "tutti/dp/internal/check/outcome.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/intercept.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/seeds.h"

namespace tutti::dp::internal {
namespace {

thread_local bool is_in_operator = false;
thread_local HollowGraph* hollow_graph = nullptr;

struct Running : at::ObserverContext {
  Operator op;
};

void add_tensors(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) add_tensors(item, tensors);
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& record) {
  // Tutti's own work on a replica's thread runs with interception off.
  if (is_in_operator || !ReplicaContext::current() ||
      c10::impl::tls_is_dispatch_key_excluded(kInterceptKey))
    return nullptr;
  auto running = std::make_unique<Running>();
  running->op.name = record.name();
  for (const c10::IValue& input : record.inputs()) add_tensors(input, running->op.inputs);
  is_in_operator = true;
  return running;
}

void on_end(const at::RecordFunction& record, at::ObserverContext* context) {
  if (!context) return;
  Operator& op = static_cast<Running*>(context)->op;
  for (const c10::IValue& output : record.outputs()) add_tensors(output, op.outputs);
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  const base_internal::NoAutocast no_autocast;
  if (auto* listener = dynamic_cast<OperatorListener*>(Rehearsal::current()))
    base_internal::attempt([&] { listener->hear(op); });
  is_in_operator = false;
}

bool is_new_and_real(const at::Tensor& output, const Operator& op) {
  if (!output.is_floating_point() || output.element_size() < 2 || output.layout() != at::kStrided ||
      !output.is_non_overlapping_and_dense())
    return false;
  return std::ranges::none_of(op.inputs, [&](const at::Tensor& input) {
    return input.has_storage() && input.is_alias_of(output);
  });
}

}  // namespace

OperatorWatch::OperatorWatch()
    : callback_(at::addThreadLocalCallback(at::RecordFunctionCallback(on_start, on_end)
                                               .needsInputs(true)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}))) {}

OperatorWatch::~OperatorWatch() { at::removeCallback(callback_); }

HollowGraph::HollowGraph()
    : outer_(std::exchange(hollow_graph, this)),
      callback_(at::addThreadLocalCallback(at::RecordFunctionCallback(nullptr, empty_new_nodes)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}))) {}

HollowGraph::~HollowGraph() {
  at::removeCallback(callback_);
  hollow_graph = outer_;
}

void HollowGraph::empty_new_nodes(const at::RecordFunction& record,
                                  at::ObserverContext* /*context*/) {
  // LibTorch's own threads inherit the callback.
  if (!hollow_graph) return;
  std::vector<at::Tensor> outputs;
  for (const c10::IValue& output : record.outputs()) add_tensors(output, outputs);
  hollow_graph->nodes_.extend_to_now();
  for (const at::Tensor& output : outputs) {
    auto* last = torch::autograd::impl::grad_fn_unsafe(output);
    if (!last) continue;
    // The node of an autograd function is found from the next operator.
    walk_graph({{last->getptr(), 0}}, [](torch::autograd::Node& node) {
      const bool is_new = hollow_graph->nodes_.holds(node) &&
                          hollow_graph->emptied_.insert(node.sequence_nr()).second;
      if (is_new) node.release_variables();
      return is_new;
    });
  }
}

double disturb(const Operator& op, int probe) {
  double coarsest = 0;
  // Another library's operator may return memory that it keeps.
  if (!op.name.starts_with("aten::") || op.name.find("empty") != std::string::npos) return 0;
  for (const at::Tensor& output : op.outputs) {
    if (!is_new_and_real(output, op)) continue;
    // GPUs may multiply float32 as TF32, with ten bits.
    const bool is_tf32 = output.is_cuda() && output.scalar_type() == at::kFloat;
    const double step = rounding_step(is_tf32 ? at::kHalf : output.scalar_type());
    coarsest = std::max(coarsest, step);
    const at::Tensor values = output.variable_data();
    const auto bytes = static_cast<int>(values.element_size());
    const auto factor =
        static_cast<int64_t>(base_internal::mix_seed(probe)) >> (64 - 8 * bytes) | 1;
    const auto bits = values.view(bytes == 8 ? at::kLong : bytes == 4 ? at::kInt : at::kShort);
    at::Tensor moves = bits.mul(factor).lt(0).to(values.scalar_type()).mul_(2 * step).sub_(step);
    // Small whole numbers are counts, masks and indices, which do not round.
    moves.masked_fill_(values.frac().eq(0).logical_and_(values.abs().lt(1 / std::sqrt(step))), 0);
    values.mul_(moves.add_(1));
  }
  return coarsest;
}

}  // namespace tutti::dp::internal
