#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <optional>

#include "tutti/internal/ops/packed/linear.h"

namespace tutti::asr::internal {

// torch::nn::Linear, but for freeze() and WeightsWillBeLoaded.
class LinearImpl : public torch::nn::Module {
 public:
  LinearImpl(int64_t inputs, int64_t outputs, bool with_bias = true);

  // [..., inputs] -> [..., outputs]
  at::Tensor forward(const at::Tensor& x) const;

  // Trades the weight for a packed one, for inference on the CPU.
  void freeze(ops::Packing packing);

  at::Tensor weight;  // [outputs, inputs]
  at::Tensor bias;

 private:
  std::optional<ops::PackedLinear> packed_;
};
TORCH_MODULE(Linear);

// While one lives, the Linear layers that this thread builds leave their memory untouched. Drawing
// a large model's weights takes longer than reading them, and doubles the peak memory.
class WeightsWillBeLoaded {
 public:
  WeightsWillBeLoaded();
  ~WeightsWillBeLoaded();
  WeightsWillBeLoaded(const WeightsWillBeLoaded&) = delete;
  WeightsWillBeLoaded& operator=(const WeightsWillBeLoaded&) = delete;
};

}  // namespace tutti::asr::internal
