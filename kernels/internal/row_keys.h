#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace tutti::kernels::internal {

// Whether a RowRandom lives on this thread.
bool is_keyed_by_row();

// A fresh key for each row: from that RowRandom, or else from LibTorch's CPU generator.
std::vector<uint64_t> draw_row_keys(int64_t rows);

// float32 [rows, count] in [0, 1), from such keys. The host does not wait for the device.
at::Tensor row_uniform(int64_t rows, int64_t count, c10::Device device = c10::kCPU);

}  // namespace tutti::kernels::internal
