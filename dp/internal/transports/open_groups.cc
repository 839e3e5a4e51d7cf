#include "tutti/dp/internal/transports/open_groups.h"

#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <future>
#include <utility>

namespace tutti::dp::internal {
namespace {

// NCCL's own way is to abort within ncclGroupStart(), but that covers one thread, and c10d may
// abort on a thread that it starts itself.
void abort_together(const std::vector<c10::intrusive_ptr<c10d::Backend>>& groups) {
  std::vector<std::future<void>> aborts;
  for (const auto& group : groups) {
    aborts.push_back(std::async(std::launch::async, [&group] {
      // A new thread starts on GPU 0, which may be another rank's.
      const c10::OptionalDeviceGuard device(group->getBoundDeviceId());
      group->abort();
    }));
  }
  for (auto& each : aborts) each.get();
}

bool reports_error(const c10::intrusive_ptr<c10d::Backend>& group) {
  return group->getError() != c10d::ErrorType::SUCCESS;
}

}  // namespace

bool OpenGroups::has_failed() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(groups_, reports_error);
}

void OpenGroups::add(c10::intrusive_ptr<c10d::Backend> group) {
  const std::lock_guard lock(mutex_);
  groups_.push_back(std::move(group));
}

void OpenGroups::close(const c10::intrusive_ptr<c10d::Backend>& group, std::atomic<bool>& broken) {
  std::unique_lock lock(mutex_);
  if (broken || std::ranges::any_of(groups_, reports_error)) {
    broken = true;
    return abort_together(std::exchange(groups_, {}));
  }
  std::erase(groups_, group);
  lock.unlock();
  // This waits for the other ranks' work, which a dead rank would never finish.
  group->shutdown();
}

}  // namespace tutti::dp::internal
