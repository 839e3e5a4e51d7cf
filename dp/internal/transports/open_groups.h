#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <atomic>
#include <mutex>
#include <vector>

namespace tutti::dp::internal {

// The NCCL groups of one job that have not been closed. Aborting a group waits for the whole
// device, where another group's kernel may be waiting for a dead rank. So after a failure, closing
// any of them aborts them all at the same time. Thread-safe.
class OpenGroups {
 public:
  void add(c10::intrusive_ptr<c10d::Backend> group);

  // Whether one of them reports an error. An aborted sum leaves wrong numbers, and nothing else
  // shows that until its group is used again.
  bool has_failed();

  // Shuts `group` down, unless the job is `broken` or one of its groups reports an error. Then it
  // sets `broken`, and returns once all have been aborted. Throws what the groups throw.
  void close(const c10::intrusive_ptr<c10d::Backend>& group, std::atomic<bool>& broken);

 private:
  std::mutex mutex_;
  std::vector<c10::intrusive_ptr<c10d::Backend>> groups_;
};

}  // namespace tutti::dp::internal
