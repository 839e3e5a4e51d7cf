#include "tutti/dp/collective/process_group.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "tutti/dp/internal/joining/introductions.h"
#include "tutti/dp/internal/joining/sockets.h"
#include "tutti/dp/internal/joining/store.h"
#include "tutti/dp/internal/lockstep/control.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp {
namespace {

void check_timeout(const ProcessGroupOptions& options) {
  base_internal::require(options.timeout.count() > 0,
                         "the process group's timeout must be positive, not ",
                         options.timeout.count(), " ms");
}

void check_joining(int rank, int size, const ProcessGroupOptions& options) {
  check_timeout(options);
  base_internal::require(size >= 1 && size <= internal::kMaxRanks,
                         "ProcessGroup::join got the size ", size, "; it must be from 1 to ",
                         internal::kMaxRanks);
  base_internal::require(rank >= 0 && rank < size, "ProcessGroup::join got the rank ", rank,
                         "; in a group of ", size, " it must be from 0 to ", size - 1);
}

}  // namespace

struct ProcessGroup::State {
  std::unique_ptr<internal::Control> control;
  int local_rank = 0;
  int local_size = 1;
};

// In a forked child, closing the connections would hang, or end the parent's.
ProcessGroup::ProcessGroup(const internal::Membership& membership)
    : state_(new State, [](State* state) {
        if (!state->control || !state->control->is_forked()) delete state;
      }) {
  state_->control = std::make_unique<internal::Control>(membership);
  const auto hosts = all_gather(internal::host_name());
  const auto& own = hosts[rank()];
  state_->local_rank = static_cast<int>(std::count(hosts.begin(), hosts.begin() + rank(), own));
  state_->local_size = static_cast<int>(std::ranges::count(hosts, own));
}

ProcessGroup ProcessGroup::from_environment(const ProcessGroupOptions& options) {
  check_timeout(options);
  const auto environment = internal::read_launch_environment(std::getenv);
  ProcessGroup group;
  if (environment.size == 1) return group;

  // The environment names one port, which only one store can have.
  static std::mutex mutex;
  static std::weak_ptr<State> living;
  const std::lock_guard lock(mutex);
  group.state_ = living.lock();
  if (group.state_) return group;
  group = ProcessGroup(internal::join_store(environment, options.timeout));
  living = group.state_;
  return group;
}

ProcessGroup ProcessGroup::join(int rank, int size, const std::string& address,
                                const ProcessGroupOptions& options) {
  check_joining(rank, size, options);
  const auto environment = internal::given_environment(rank, size, address);
  return size == 1 ? alone() : ProcessGroup(internal::join_store(environment, options.timeout));
}

ProcessGroup ProcessGroup::join(int rank, int size, const Exchange& exchange,
                                const ProcessGroupOptions& options) {
  check_joining(rank, size, options);
  base_internal::require(exchange != nullptr, "ProcessGroup::join got an empty function");
  return size == 1 ? alone()
                   : ProcessGroup(internal::introduce(rank, size, exchange, options.timeout));
}

ProcessGroup ProcessGroup::alone() {
  ProcessGroup group;
  group.is_alone_on_purpose_ = true;
  return group;
}

int ProcessGroup::rank() const { return state_ ? state_->control->rank() : 0; }
int ProcessGroup::size() const { return state_ ? state_->control->size() : 1; }
int ProcessGroup::local_rank() const { return state_ ? state_->local_rank : 0; }
int ProcessGroup::local_size() const { return state_ ? state_->local_size : 1; }

void ProcessGroup::barrier() const {
  if (!state_) return;
  const auto held = state_->control->hold();
  state_->control->exchange({}, "ProcessGroup::barrier()", nullptr);
}

std::vector<std::string> ProcessGroup::all_gather(const std::string& bytes) const {
  if (!state_) return {bytes};
  const auto held = state_->control->hold();
  return state_->control->all_gather("ProcessGroup::all_gather()", bytes);
}

internal::Control* internal::control_of(const ProcessGroup& group) {
  return group.state_ ? group.state_->control.get() : nullptr;
}

bool internal::is_alone_on_purpose(const ProcessGroup& group) { return group.is_alone_on_purpose_; }

}  // namespace tutti::dp
