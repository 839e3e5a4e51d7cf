#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

// Random numbers that belong to a row of the batch and not to a replica. Each random layer draws a
// fresh key for every row, and hashes that with an element's index.
namespace tutti::ops {

// For kernels::RowRandom: until they are popped, this thread's keys derive from these, one a row.
void push_row_seeds(std::vector<uint64_t> seeds);
void pop_row_seeds();

// Whether a RowRandom lives on this thread.
bool is_keyed_by_row();

// A fresh key for each row: from that RowRandom, or else from LibTorch's CPU generator.
std::vector<uint64_t> draw_row_keys(int64_t rows);

// float32 [rows, count] in [0, 1), from such keys. The host does not wait for the device.
at::Tensor row_uniform(int64_t rows, int64_t count, c10::Device device = c10::kCPU);

}  // namespace tutti::ops
