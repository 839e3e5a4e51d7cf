#include "tutti/dp/collective/process_group.h"

#include <ATen/Functions.h>
#include <c10/core/InferenceMode.h>
#include <unistd.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <set>
#include <stdexcept>

#include "tutti/dp/internal/communicators/nccl.h"
#include "tutti/dp/internal/communicators/store.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

struct ProcessGroup::State {
  // Each c10d group needs keys of its own.
  internal::Membership next_membership() {
    auto next = membership;
    next.store = c10::make_intrusive<c10d::PrefixStore>(std::to_string(groups++), membership.store);
    return next;
  }

  internal::Membership membership;
  int groups = 0;
  int local_rank = 0;
  int local_size = 1;
  std::unique_ptr<internal::Communicator> host;
};

ProcessGroup ProcessGroup::from_environment(const ProcessGroupOptions& options) {
  if (options.timeout.count() <= 0) {
    throw std::invalid_argument(c10::str("the process group's timeout must be positive, not ",
                                         options.timeout.count(), " ms"));
  }
  const auto environment = internal::read_launch_environment(std::getenv);
  ProcessGroup group;
  if (environment.size == 1) return group;

  // The environment names one port, which only one store can have.
  static std::mutex mutex;
  static std::weak_ptr<State> living;
  static int joined = 0;
  const std::lock_guard lock(mutex);
  group.state_ = living.lock();
  if (group.state_) return group;

  group.state_ = std::make_shared<State>();
  auto& state = *group.state_;
  state.membership = internal::join_store(environment, options.timeout);
  // An agent's store outlives a group, and still has its keys.
  state.groups = joined++ << 16;
  try {
    state.host = internal::make_gloo_group(state.next_membership());
  } catch (const std::exception& error) {
    throw std::runtime_error(c10::str("rank ", environment.rank, " could not meet all ",
                                      environment.size, " ranks within ",
                                      options.timeout.count() / 1000.0,
                                      " s; check that each one started, with a rank of its own (",
                                      base_internal::message_of(error), ")"));
  }
  const auto hosts = group.all_gather(host_name());
  const auto& own = hosts[environment.rank];
  state.local_rank =
      static_cast<int>(std::count(hosts.begin(), hosts.begin() + environment.rank, own));
  state.local_size = static_cast<int>(std::ranges::count(hosts, own));
  living = group.state_;
  return group;
}

int ProcessGroup::rank() const { return state_ ? state_->membership.rank : 0; }
int ProcessGroup::size() const { return state_ ? state_->membership.size : 1; }
int ProcessGroup::local_rank() const { return state_ ? state_->local_rank : 0; }
int ProcessGroup::local_size() const { return state_ ? state_->local_size : 1; }

void ProcessGroup::barrier() const { all_gather(""); }

std::vector<std::string> ProcessGroup::all_gather(const std::string& bytes) const {
  if (!state_) return {bytes};
  // Gloo's threads write to these tensors outside the caller's inference mode.
  const c10::InferenceMode normal(false);
  // A sum in which each rank fills only its own part is a gather.
  const auto sizes = at::zeros({size()}, at::kLong);
  auto* size_of = sizes.data_ptr<int64_t>();
  size_of[rank()] = static_cast<int64_t>(bytes.size());
  host().reduce({sizes})();

  const auto all = at::zeros({sizes.sum().item<int64_t>()}, at::kByte);
  auto* data = static_cast<char*>(all.data_ptr());
  std::ranges::copy(bytes, data + sizes.slice(0, 0, rank()).sum().item<int64_t>());
  host().reduce({all})();

  std::vector<std::string> result;
  for (int r = 0; r < size(); data += size_of[r++]) result.emplace_back(data, data + size_of[r]);
  return result;
}

internal::Communicator& ProcessGroup::host() const { return *state_->host; }

std::unique_ptr<internal::Communicator> ProcessGroup::connect(c10::Device device) const {
  const auto cards = all_gather(internal::nccl_identity(device));
  const std::set<std::string> distinct(cards.begin(), cards.end());
  if (distinct.size() < cards.size() || distinct.contains("")) {
    if (device.is_cuda() && rank() == 0) {
      TORCH_WARN("Not every rank has a GPU of its own, so gradients travel through the host.");
    }
    return internal::make_gloo_group(state_->next_membership());
  }
  auto communicator = internal::make_nccl_group(state_->next_membership(), device);
  // NCCL connects in its first operation, which blocks until all ranks are there.
  communicator->reduce({at::zeros({1}, device)})();
  return communicator;
}

}  // namespace tutti::dp
