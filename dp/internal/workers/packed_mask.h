#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace tutti::dp::internal {

// A dropout mask at one bit a value. LibTorch draws masks on the CPU with one thread, and that
// takes as long as the rest of a transformer's forward pass, so a checkpoint keeps them.
class PackedMask {
 public:
  static bool can_hold(const at::Tensor& mask) {
    return mask.is_cpu() && mask.is_non_overlapping_and_dense() && !mask.requires_grad();
  }

  explicit PackedMask(const at::Tensor& mask);

  // Returns false, and writes nothing, if `mask` has another size.
  bool unpack_into(const at::Tensor& mask) const;

 private:
  int64_t size_;
  std::vector<uint8_t> bits_;
};

}  // namespace tutti::dp::internal
