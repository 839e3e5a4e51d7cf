#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

namespace tutti::dp::internal {

// Moves flat tensors among the members of a group: the devices of one process (copies or NCCL), or
// one device in each process (c10d). Each call takes one contiguous tensor for every member in this
// process, works in place, and is ordered on the current streams. Errors are exceptions.
class Communicator {
 public:
  // Orders the current streams, or the host, after the operation. Keep the tensors until then.
  using Wait = std::function<void()>;

  virtual ~Communicator() = default;

  // Every tensor receives that of member `root`.
  virtual Wait broadcast(const std::vector<at::Tensor>& tensors, int root) = 0;

  // The first tensor of each process receives the sum over all members. The tensors are real.
  virtual Wait reduce(const std::vector<at::Tensor>& tensors) = 0;
};

// Shared memory and plain copies, in a fixed order. It serves any devices.
std::unique_ptr<Communicator> make_copy_communicator();

}  // namespace tutti::dp::internal
