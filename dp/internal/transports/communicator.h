#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace tutti::dp::internal {

// Moves flat tensors among the ranks, each of which has one device for it. A call takes a
// contiguous tensor, works in place, and is ordered on the current stream. Errors are exceptions.
class Communicator {
 public:
  // Orders the current stream, or the host, after the operation. Keep the tensor until then.
  using Wait = std::function<void()>;

  virtual ~Communicator() = default;

  // Every rank receives the tensor of `root`.
  virtual Wait broadcast(const at::Tensor& tensor, int root) = 0;

  // Every rank receives the sum. The tensor is real.
  virtual Wait reduce(const at::Tensor& tensor) = 0;
  // Only `root` does, and the others' tensors mean nothing afterwards.
  virtual Wait reduce_to(const at::Tensor& tensor, int root) = 0;
};

}  // namespace tutti::dp::internal
