#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

// One replica's part of a ShardedOptimizer. Its optimizer holds the master's own tensors, so that a
// factory can tell them apart. They move to the replica's device only while that optimizer runs.
namespace tutti::dp::internal {

// Tensors by identity, which is also how an optimizer finds their state.
using TensorSet = std::unordered_set<void*>;
inline void* key_of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
TensorSet keys_of(const std::vector<at::Tensor>& tensors);

struct Share {
  // The master's parameters that this replica answers for.
  std::vector<at::Tensor> parameters;
  // Where their state lives. Unset if the placement moves nothing.
  std::optional<c10::Device> device;
  // Null if the factory was not called for this share.
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  // For each of the optimizer's groups, what the factory listed beyond this share.
  std::vector<std::vector<at::Tensor>> dropped;
};

// Divides by size: largest first, each to the lightest part. The empty parts come last.
std::vector<std::vector<at::Tensor>> divide_evenly(std::vector<at::Tensor> tensors, size_t count);

// While it lives, `tensors` and their gradients are on `device`. Afterwards each has its own memory
// and gradient again. No other thread may use these tensors meanwhile.
class TemporaryMove {
 public:
  // Where `copies` has a tensor, that is on the device already, and its memory is used.
  TemporaryMove(const std::vector<at::Tensor>& tensors, std::optional<c10::Device> device,
                int64_t bucket_bytes, const std::vector<at::Tensor>& copies = {});
  TemporaryMove(const TemporaryMove&) = delete;
  TemporaryMove& operator=(const TemporaryMove&) = delete;
  ~TemporaryMove() { restore(); }

  // Writes the new values to the tensors' own memory. Without this call, changes are lost.
  void keep_values(const TensorSet& except) const;

 private:
  void restore();

  int64_t bucket_bytes_;
  std::vector<at::Tensor> moved_;
  std::vector<at::Tensor> own_data_;
  std::vector<at::Tensor> own_gradients_;
};

// Removes from the optimizer's groups and state whatever is in `taken` but not in the share, and
// then adds the rest to `taken`. If that starts as the master's parameters, every other tensor
// stays with the first share that lists it.
void drop_taken(Share& share, TensorSet& taken);

}  // namespace tutti::dp::internal
