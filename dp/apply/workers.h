#pragma once

#include <c10/core/Device.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "tutti/device/policy.h"

namespace tutti::dp {

namespace internal {
class WorkerPool;
}  // namespace internal

// A persistent thread for each entry of a placement; the calling thread serves as the first.
// Calls from several threads take turns.
class Workers {
 public:
  // Throws std::invalid_argument if the placement has no device.
  explicit Workers(const device::Placement& placement);
  Workers(Workers&&) noexcept;
  Workers& operator=(Workers&&) noexcept;
  ~Workers();

  const std::vector<c10::Device>& devices() const;
  size_t size() const { return devices().size(); }

  // Calls `body(replica)` on every worker at once, and returns when all are done. Each sees the
  // caller's grad mode, inference mode, autocast and streams, and has its own current device, share
  // of the caller's intra-op threads and random stream.
  //
  // Throws ReplicaError for the lowest replica that failed by itself.
  void run(const std::function<void(size_t replica)>& body);

 private:
  std::unique_ptr<internal::WorkerPool> pool_;
};

}  // namespace tutti::dp
