#include "tutti/dp/apply/workers.h"

#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>
#include <ATen/autocast_mode.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <optional>
#include <thread>

#include "tutti/device/internal/streams.h"
#include "tutti/dp/apply/internal/job.h"
#include "tutti/dp/apply/internal/random.h"
#include "tutti/dp/apply/internal/thread_budget.h"
#include "tutti/dp/apply/replica_error.h"
#include "tutti/dp/collective/internal/waiter.h"

namespace tutti::dp {
namespace internal {
namespace {

// One job in flight, with what its workers inherit from the caller.
class Call {
 public:
  Call(const Job& job, const std::vector<c10::Device>& devices)
      : job_(job),
        devices_(devices),
        streams_(device::internal::current_streams(devices)),
        threads_(std::max(1, at::get_num_threads() / static_cast<int>(job.replicas.size()))),
        rendezvous_(job.replicas, job.collectives),
        errors_(job.replicas.size()) {}

  void work(size_t seat) noexcept {
    try {
      enter_and_run(seat);
      rendezvous_.leave(seat);
    } catch (...) {
      errors_[seat] = std::current_exception();
      rendezvous_.fail();
    }
  }

  void throw_root_cause() const {
    std::optional<size_t> released;
    for (size_t seat = 0; seat < errors_.size(); ++seat) {
      if (!errors_[seat]) continue;
      // By its text, since TorchScript wraps the exceptions that pass through it.
      if (message_of(errors_[seat]).find(Released().what()) == std::string::npos) raise(seat);
      released = seat;
    }
    if (released) raise(*released);
  }

 private:
  void enter_and_run(size_t seat) {
    const size_t replica = job_.replicas[seat];
    const at::ThreadLocalStateGuard state(state_);
    // Collectives block in backward, so replicas must not share an engine thread.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    // The cache would keep casts of weights that have changed since.
    const bool cached = at::autocast::is_autocast_cache_enabled();
    at::autocast::set_autocast_cache_enabled(false);
    const auto restore =
        c10::make_scope_exit([&] { at::autocast::set_autocast_cache_enabled(cached); });
    const c10::MultiStreamGuard streams(streams_);
    const c10::DeviceGuard device(devices_[replica]);
    const ThreadBudget budget(threads_);
    // A lone replica keeps the default generators, and so equals the unwrapped model.
    std::optional<RandomStream> random;
    if (devices_.size() > 1 || job_.ranks > 1) {
      random.emplace(seed_, (static_cast<uint64_t>(job_.rank) << 32) + replica);
    }
    const Seat seated(rendezvous_, seat);
    job_.body(replica);
  }

  [[noreturn]] void raise(size_t seat) const {
    throw ReplicaError(job_.replicas[seat], devices_[job_.replicas[seat]], errors_[seat]);
  }

  const Job& job_;
  const std::vector<c10::Device>& devices_;
  const at::ThreadLocalState state_;
  const std::vector<c10::Stream> streams_;
  const int threads_;
  CallSeed seed_;
  Rendezvous rendezvous_;
  std::vector<std::exception_ptr> errors_;
};

class Worker {
 public:
  Worker() : thread_([this] { serve(); }) {}

  ~Worker() {
    stop_ = true;
    waiter_.notify();
    thread_.join();
  }

  void start(Call& call, size_t seat) {
    seat_ = seat;
    call_ = &call;
    waiter_.notify();
  }

  void finish() {
    waiter_.wait([&] { return call_ == nullptr; });
  }

 private:
  void serve() {
    while (true) {
      waiter_.wait([&] { return call_ != nullptr || stop_; });
      if (stop_) return;
      call_.load()->work(seat_);
      call_ = nullptr;
      waiter_.notify();
    }
  }

  Waiter waiter_;
  std::atomic<Call*> call_ = nullptr;
  std::atomic<bool> stop_ = false;
  size_t seat_ = 0;
  std::thread thread_;
};

}  // namespace

class WorkerPool {
 public:
  explicit WorkerPool(const std::vector<c10::Device>& devices) : devices_(devices) {
    if (devices.empty()) throw std::invalid_argument("the placement has no device");
    workers_ = std::vector<Worker>(devices.size() - 1);
    if (devices.size() > 1) short_spin_.emplace();
  }

  const std::vector<c10::Device>& devices() const { return devices_; }

  void run(const Job& job) {
    if (inside_ == this) {
      throw std::logic_error("a replica cannot start a call on the workers that it runs on");
    }
    const std::lock_guard lock(mutex_);
    Job marked = job;
    marked.body = [&](size_t replica) {
      const auto leave =
          c10::make_scope_exit([outer = std::exchange(inside_, this)] { inside_ = outer; });
      job.body(replica);
    };
    Call call(marked, devices_);
    for (size_t seat = 0; seat < job.replicas.size(); ++seat) {
      if (job.replicas[seat] > 0) workers_[job.replicas[seat] - 1].start(call, seat);
    }
    if (job.replicas[0] == 0) call.work(0);
    for (auto& worker : workers_) worker.finish();
    call.throw_root_cause();
  }

 private:
  static inline thread_local const WorkerPool* inside_ = nullptr;

  const std::vector<c10::Device> devices_;
  std::mutex mutex_;
  std::optional<ShortSpin> short_spin_;
  std::vector<Worker> workers_;
};

}  // namespace internal

Workers::Workers(const device::Placement& placement)
    : pool_(std::make_unique<internal::WorkerPool>(placement.devices)) {}
Workers::Workers(Workers&&) noexcept = default;
Workers& Workers::operator=(Workers&&) noexcept = default;
Workers::~Workers() = default;

const std::vector<c10::Device>& Workers::devices() const { return pool_->devices(); }

void Workers::run(const std::function<void(size_t replica)>& body) {
  internal::Job job{.replicas = std::vector<size_t>(size()), .body = std::cref(body)};
  std::iota(job.replicas.begin(), job.replicas.end(), 0);
  pool_->run(job);
}

void run_job(Workers& workers, const internal::Job& job) { workers.pool_->run(job); }

}  // namespace tutti::dp
