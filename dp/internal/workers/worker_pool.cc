#include "tutti/dp/internal/workers/worker_pool.h"

#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>

#include "tutti/dp/apply/replica_error.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/dp/internal/workers/waiter.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/row_streams.h"
#include "tutti/internal/transport/streams.h"

namespace tutti::dp::internal {
namespace {

// One job in flight, with what its workers inherit from the caller.
class Call {
 public:
  Call(const WorkerPool& pool, const Job& job)
      : pool_(pool),
        job_(job),
        devices_(pool.devices()),
        streams_(transport_internal::current_streams(devices_)),
        threads_(pool.turns() ? base_internal::threads_at_hand() : at::get_num_threads()),
        rendezvous_(job.replicas, job.collectives),
        errors_(job.replicas.size()) {}

  void work(size_t member) noexcept {
    try {
      enter_and_run(member);
      rendezvous_.leave(member);
    } catch (...) {
      errors_[member] = std::current_exception();
      rendezvous_.fail();
    }
  }

  void throw_root_cause() const {
    std::optional<size_t> released;
    for (size_t member = 0; member < errors_.size(); ++member) {
      if (!errors_[member]) continue;
      // By its text, since TorchScript wraps the exceptions that pass through it.
      if (base_internal::message_of(errors_[member]).find(Released().what()) == std::string::npos)
        raise(member);
      released = member;
    }
    if (released) raise(*released);
  }

 private:
  void enter_and_run(size_t member) {
    const size_t replica = job_.replicas[member];
    const auto& turns = pool_.turns();
    if (turns) wait_for_turn(member, *turns);
    const at::ThreadLocalStateGuard state(state_);
    const Rehearsal::Scope rehearsal(rehearsal_);
    const auto draw_as_before =
        c10::make_scope_exit([before = std::exchange(base_internal::rows_draw_alike,
                                                     rehearsal_ && rehearsal_->draws_alike())] {
          base_internal::rows_draw_alike = before;
        });
    // Collectives block in backward, so replicas must not share an engine thread.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    // The cache would keep casts of weights that have changed since.
    const base_internal::NoAutocastCache no_cache;
    // See PlainScript. This part of it also covers a block that is recomputed by hand.
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    const c10::MultiStreamGuard streams(streams_);
    const c10::DeviceGuard device(devices_[replica]);
    const base_internal::ThreadBudget budget(
        turns ? 1 : std::max(1, threads_ / static_cast<int>(job_.replicas.size())));
    ReplicaContext context(&pool_, rendezvous_, member, replica);
    // A lone replica keeps the default generators, and so equals the unwrapped model.
    std::optional<RandomStream> random;
    if (devices_.size() > 1 || job_.ranks > 1 || turns) {
      context.random =
          &random.emplace(job_.seed ? *job_.seed : seed_, pool_.stream_of(job_.rank, replica));
    }
    job_.body(context);
  }

  void wait_for_turn(size_t member, const Turns& turns) {
    const auto device = devices_[job_.replicas[member]];
    std::vector<size_t> before;
    for (size_t other = 0; other < member; ++other) {
      if (devices_[job_.replicas[other]] == device) before.push_back(other);
    }
    const size_t named = std::ranges::count(turns.lanes, device);
    rendezvous_.wait_for_lane(before, std::max<size_t>(named, device.is_cpu() ? threads_ : 1));
  }

  [[noreturn]] void raise(size_t member) const {
    throw ReplicaError(job_.replicas[member], devices_[job_.replicas[member]], errors_[member]);
  }

  const WorkerPool& pool_;
  const Job& job_;
  const std::vector<c10::Device>& devices_;
  const at::ThreadLocalState state_;
  Rehearsal* const rehearsal_ = Rehearsal::current();
  const std::vector<c10::Stream> streams_;
  const int threads_;
  CallSeed seed_;
  Rendezvous rendezvous_;
  std::vector<std::exception_ptr> errors_;
};

}  // namespace

class WorkerPool::Worker {
 public:
  Worker() : thread_([this] { serve(); }) {}

  ~Worker() {
    stop_ = true;
    waiter_.notify();
    thread_.join();
  }

  void start(Call& call, size_t member) {
    member_ = member;
    call_ = &call;
    waiter_.notify();
  }

  void finish() {
    waiter_.wait([&] { return call_ == nullptr; });
  }

 private:
  void serve() {
    Control::mark_worker_thread();
    while (true) {
      waiter_.wait([&] { return call_ != nullptr || stop_; });
      if (stop_) return;
      call_.load()->work(member_);
      call_ = nullptr;
      waiter_.notify();
    }
  }

  Waiter waiter_;
  std::atomic<Call*> call_ = nullptr;
  std::atomic<bool> stop_ = false;
  size_t member_ = 0;
  std::thread thread_;
};

WorkerPool::WorkerPool(const std::vector<c10::Device>& devices, std::optional<Turns> turns)
    : devices_(devices), turns_(std::move(turns)) {
  if (devices.empty()) throw std::invalid_argument("the placement has no device");
  Interception::check();
  workers_ = std::make_unique<std::vector<Worker>>(devices.size() - 1);
  if (devices.size() > 1 && !Rehearsal::current()) short_spin_.emplace();
}

WorkerPool::~WorkerPool() {
  // A forked child has no threads to join.
  if (process_.is_forked()) std::ignore = workers_.release();
}

void WorkerPool::run(const Job& job) {
  if (ReplicaContext::is_inside(*this)) {
    throw std::logic_error("a replica cannot start a call on the workers that it runs on");
  }
  if (!workers_->empty()) process_.check("a set of replicas");
  const std::lock_guard lock(mutex_);
  Call call(*this, job);
  for (size_t member = 0; member < job.replicas.size(); ++member) {
    if (job.replicas[member] > 0) (*workers_)[job.replicas[member] - 1].start(call, member);
  }
  if (job.replicas[0] == 0) call.work(0);
  for (auto& worker : *workers_) worker.finish();
  call.throw_root_cause();
}

void WorkerPool::run_all(const std::function<void(size_t replica)>& body) {
  Job job{.replicas = std::vector<size_t>(devices_.size()),
          .body = [&](ReplicaContext& context) { body(context.replica); }};
  std::iota(job.replicas.begin(), job.replicas.end(), 0);
  run(job);
}

}  // namespace tutti::dp::internal
