#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

namespace tutti::dp::internal {

// Moves flat tensors among the ranks, each of which has one device for it. A call takes
// contiguous tensors, and is ordered on the current stream. Errors are exceptions.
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

  // Fills `all` with every rank's `own`, which have one size.
  virtual Wait all_gather(const at::Tensor& all, const at::Tensor& own) = 0;
  // Consecutive parts of `sent` go to the ranks, and theirs fill `received`. `to` and `from` give
  // the parts' elements.
  virtual Wait all_to_all(const at::Tensor& received, const std::vector<int64_t>& from,
                          const at::Tensor& sent, const std::vector<int64_t>& to) = 0;

  // Every rank's tensor, once it has arrived. `sizes` are their elements.
  std::vector<at::Tensor> gather(const at::Tensor& own, const std::vector<int64_t>& sizes);
};

}  // namespace tutti::dp::internal
