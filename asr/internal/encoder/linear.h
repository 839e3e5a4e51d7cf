#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <functional>
#include <optional>

#include "tutti/internal/ops/cpu/product/packed_linear.h"

namespace tutti::asr::internal {

// torch::nn::Linear, but for freeze() and WeightsWillBeLoaded.
class LinearImpl : public torch::nn::Module {
 public:
  LinearImpl(int64_t inputs, int64_t outputs, bool with_bias = true);

  // [..., inputs] -> [..., outputs]
  at::Tensor forward(const at::Tensor& x) const;

  // dropout(silu(forward(x)))
  at::Tensor activated(const at::Tensor& x, double dropout) const;
  // base + share * dropout(forward(x)). Once frozen, it overwrites `base`.
  at::Tensor added_to(const at::Tensor& base, const at::Tensor& x, double share,
                      double dropout) const;

  // Trades the weight for a packed one, for inference on the CPU.
  void freeze(ops::Packing packing);

  at::Tensor weight;  // [outputs, inputs]
  at::Tensor bias;

 private:
  std::optional<ops::PackedLinear> packed_;
};
TORCH_MODULE(Linear);

// How the encoder's layers become those of inference on the CPU.
struct Freezing {
  ops::Packing packing;
  // Gives a module and its parts their weights. Layers call it just before they pack those, so that
  // the weights are never all in float32. Any threads may call it.
  std::function<void(torch::nn::Module&)> load;
};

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
