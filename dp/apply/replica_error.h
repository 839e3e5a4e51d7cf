#pragma once

#include <c10/core/Device.h>

#include <cstddef>
#include <exception>
#include <stdexcept>

namespace tutti::dp {

// What the caller gets when code in a replica throws. what() names the replica and its device,
// repeats the original message, and adds a remedy if the failure is of a known kind.
class ReplicaError : public std::runtime_error {
 public:
  ReplicaError(size_t replica, c10::Device device, const std::exception_ptr& cause);

  size_t replica() const { return replica_; }
  c10::Device device() const { return device_; }
  // The original exception, for std::rethrow_exception.
  std::exception_ptr cause() const { return cause_; }

 private:
  size_t replica_;
  c10::Device device_;
  std::exception_ptr cause_;
};

}  // namespace tutti::dp
