#include "tutti/dp/internal/workers/context.h"

#include <utility>

namespace tutti::dp::internal {
namespace {

thread_local ReplicaContext* current_context = nullptr;

}  // namespace

ReplicaContext::ReplicaContext(const WorkerPool& pool, Rendezvous& rendezvous, size_t member,
                               size_t replica)
    : rendezvous(rendezvous),
      member(member),
      replica(replica),
      pool_(pool),
      outer_(std::exchange(current_context, this)) {
  if (!outer_) return;
  random = outer_->random;
  batch_norm = outer_->batch_norm;
}

ReplicaContext::~ReplicaContext() { current_context = outer_; }

ReplicaContext* ReplicaContext::current() { return current_context; }

bool ReplicaContext::is_inside(const WorkerPool& pool) {
  for (const auto* context = current_context; context; context = context->outer_) {
    if (&context->pool_ == &pool) return true;
  }
  return false;
}

}  // namespace tutti::dp::internal
