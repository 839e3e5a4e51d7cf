#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <cstdint>

#include "tutti/device/to_device.h"

// Small tensors that the speech layers derive from lengths. Neither function waits for a device.
namespace tutti::asr::internal {

// lengths [B] -> bool [B, frames], true in the padding.
inline at::Tensor padding_mask(const at::Tensor& lengths, int64_t frames) {
  return at::arange(frames, lengths.options()).ge(lengths.unsqueeze(1));
}

// int64 [values], without waiting for the device.
inline at::Tensor indices_on(c10::Device device, at::IntArrayRef values) {
  return device::to_device(at::tensor(values, at::kLong), device);
}

}  // namespace tutti::asr::internal
