#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>

#include <cstdint>

namespace tutti::asr::internal {

// lengths [B] -> bool [B, frames], true in the padding.
inline at::Tensor padding_mask(const at::Tensor& lengths, int64_t frames) {
  return at::arange(frames, lengths.options()).ge(lengths.unsqueeze(1));
}

}  // namespace tutti::asr::internal
