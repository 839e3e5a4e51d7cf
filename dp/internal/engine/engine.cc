#include "tutti/dp/internal/engine/engine.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <stdexcept>

#include "tutti/dp/internal/engine/ranks.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

Options checked_options(const Options& options) {
  base_internal::require(options.micro_batch_rows >= 0,
                         "dp::Options::micro_batch_rows must be zero or more, not ",
                         options.micro_batch_rows);
  base_internal::require(options.bucket_bytes > 0,
                         "dp::Options::bucket_bytes must be positive, not ", options.bucket_bytes);
  base_internal::require(options.nccl_timeout.count() > 0,
                         "dp::Options::nccl_timeout must be positive, not ",
                         options.nccl_timeout.count());
  return options;
}

}  // namespace

Engine::Engine(const ModuleFactory& factory, const device::Placement& placement,
               const Options& options)
    : options_(checked_options(options)),
      replicas_(factory, local_share(placement, options.group), options.bucket_bytes,
                options.nccl_timeout),
      workers_(replicas_.placement().devices) {
  if (options.group.size() == 1) return;
  check_ranks_match(replicas_, options);
  peers_ = std::make_unique<Peers>(options.group, replicas_.master_device());
  broadcast_from(0, *peers_, replicas_.parameters(0), options.bucket_bytes);
  broadcast_from(0, *peers_, replicas_.inventory(0).buffers.tensors, options.bucket_bytes);
}

std::unique_lock<std::mutex> Engine::lock() {
  if (ReplicaContext::is_inside(workers_) || editor_ == std::this_thread::get_id()) {
    throw std::logic_error("a replica cannot call the DataParallel that it runs in");
  }
  return std::unique_lock(mutex_);
}

void Engine::for_each_replica(const std::function<void(size_t)>& change) {
  const auto held = lock();
  editor_ = std::this_thread::get_id();
  const auto leave = c10::make_scope_exit([&] { editor_ = std::thread::id(); });
  replicas_.unlink();
  replicas_.for_each(change);
  relink();
}

void Engine::link() {
  has_graphs_ = has_graphs_ || c10::GradMode::is_enabled();
  if (has_graphs_ || !c10::InferenceMode::is_enabled()) replicas_.link();
}

void Engine::relink() {
  if (has_graphs_) replicas_.link();
}

}  // namespace tutti::dp::internal
