#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "tutti/internal/ops/cpu/product/bytes.h"

namespace tutti::ops {

enum class Packing { kFloat32, kInt8 };

// A linear layer for float32 on the CPU, without gradients. It runs on the caller's intra-op
// threads, and a row's result depends neither on them nor on the other rows. Thread-safe.
class PackedLinear {
 public:
  PackedLinear() = default;
  // weight [outputs, inputs]; `bias` may be undefined. It does not keep the weight.
  PackedLinear(const at::Tensor& weight, const at::Tensor& bias, Packing packing);

  // [..., inputs] -> [..., outputs]
  at::Tensor operator()(const at::Tensor& x,
                        cpu::Activation activation = cpu::Activation::kNone) const;

  // sums += share * (*this)(x), for contiguous sums.
  void add_to(const at::Tensor& sums, const at::Tensor& x, float share = 1) const;

 private:
  void run(const at::Tensor& x, const at::Tensor& out, const cpu::Epilogue& epilogue) const;

  int64_t inputs_ = 0, outputs_ = 0;
  // Unset for float32.
  std::optional<cpu::ByteProduct> bytes_;
  at::Tensor packed_;
  at::Tensor bias_;
};

}  // namespace tutti::ops
