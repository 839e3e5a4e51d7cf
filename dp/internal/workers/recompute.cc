#include "tutti/dp/internal/workers/recompute.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <string_view>

#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/intercept.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/dp/internal/workers/tape.h"

namespace tutti::dp::internal {
namespace {

// A hook or a gradient's formula runs without grad mode, and a recomputation with it.
bool is_recomputing_outside_replica() {
  return c10::impl::tls_is_dispatch_key_included(kInterceptKey) && !Tape::current() &&
         torch::autograd::get_current_graph_task_id() != -1 && c10::GradMode::is_enabled();
}

void note_if_without_graph(ReplicaContext& context) {
  if (!c10::GradMode::is_enabled()) context.may_recompute.extend_to_now();
}

[[noreturn]] void refuse_recomputation(const char* problem) {
  throw Refusal("a block that is recomputed by hand",
                c10::str("a block that is recomputed in the backward pass ", problem,
                         ". Use dp::checkpoint (tutti/dp/checkpoint.h) for it"));
}

}  // namespace

void check_draw() {
  auto* context = ReplicaContext::current();
  if (context && !context->random) return;
  if (context) note_if_without_graph(*context);
  if (context ? context->is_in_backward() && c10::GradMode::is_enabled()
              : is_recomputing_outside_replica()) {
    refuse_recomputation(
        "would draw other random numbers than in forward, since a replica does not use the default "
        "generator");
  }
}

void check_whole_batch() {
  if (auto* context = ReplicaContext::current()) return note_if_without_graph(*context);
  if (is_recomputing_outside_replica()) {
    refuse_recomputation(
        "after forward() or apply() sees only one shard, but its BatchNorm or collective needs the "
        "whole batch");
  }
}

void watch_for_recomputation(const std::vector<at::Tensor>& results,
                             const std::vector<NodeRange>& suspects) {
  if (std::ranges::all_of(suspects, [](const auto& range) { return range.begin == range.end; }))
    return;
  walk_graph(edges_of(results), [&](torch::autograd::Node& node) {
    if (std::ranges::any_of(suspects, [&](const auto& range) { return range.holds(node); }) &&
        std::string_view(typeid(node).name()).find("CppNode") != std::string_view::npos) {
      // The engine restores the thread's keys after each node.
      before_backward(node, [] { c10::impl::tls_set_dispatch_key_included(kInterceptKey, true); });
    }
    return true;
  });
}

}  // namespace tutti::dp::internal
