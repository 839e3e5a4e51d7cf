#include "tutti/dp/internal/workers/context.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <utility>

namespace tutti::dp::internal {
namespace {

thread_local ReplicaContext* current_context = nullptr;

}  // namespace

NodeRange NodeRange::from_now() {
  // Never 0, which is for nodes that belong to no range.
  const uint64_t now = at::sequence_number::get_and_increment() + 1;
  return {.thread = at::RecordFunction::currentThreadId(), .begin = now, .end = now};
}

void NodeRange::extend_to_now() { end = at::sequence_number::peek(); }

ReplicaContext::ReplicaContext(const WorkerPool* pool, Rendezvous& rendezvous, size_t member,
                               size_t replica)
    : rendezvous(rendezvous),
      member(member),
      replica(replica),
      pool_(pool),
      outer_(std::exchange(current_context, this)),
      graph_task_(torch::autograd::get_current_graph_task_id()) {
  if (!outer_) return;
  random = outer_->random;
  batch_norm = outer_->batch_norm;
}

ReplicaContext::~ReplicaContext() { current_context = outer_; }

ReplicaContext* ReplicaContext::current() { return current_context; }

bool ReplicaContext::is_in_backward() const {
  return torch::autograd::get_current_graph_task_id() != graph_task_;
}

bool ReplicaContext::is_inside(const WorkerPool& pool) {
  for (const auto* context = current_context; context; context = context->outer_) {
    if (context->pool_ == &pool) return true;
  }
  return false;
}

}  // namespace tutti::dp::internal
