#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace tutti::kernels {

// While one lives, the dropout, SpecAugment and drop path of Tutti's models on this thread depend
// only on the seed, the step and each row's number. They then come out the same on any number and
// kind of devices. Pass the numbers like any other argument that is split with the batch:
//
//   parallel.backward([&](Net& net, torch::Tensor x, torch::Tensor rows) {
//     const kernels::RowRandom random(seed, step, rows);
//     ...
//   }, x, dp::host(torch::arange(x.size(0))));
//
// Every replica must pass through the same random layers. LibTorch's own layers are not affected.
class RowRandom {
 public:
  // rows: int64 [B] on the CPU. Throws c10::ValueError otherwise, as does a random layer whose
  // input has another number of rows.
  RowRandom(uint64_t seed, int64_t step, const at::Tensor& rows);
  ~RowRandom();
  RowRandom(const RowRandom&) = delete;
  RowRandom& operator=(const RowRandom&) = delete;
};

}  // namespace tutti::kernels
