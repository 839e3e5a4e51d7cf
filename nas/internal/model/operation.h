#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/internal/ops/images.h"
#include "tutti/nas/internal/model/norm.h"
#include "tutti/nas/search_space.h"

// Images are [B, H, W, C] here. A stride of 2 gives ceil(H / 2) rows.
namespace tutti::nas::internal {

// Uniform within 1 / sqrt(inputs of one output), as LibTorch's layers start.
at::Tensor initial_weight(at::IntArrayRef shape);

// No stock operator shows what a fused kernel reads, so layers report it to profilers under this
// name.
inline constexpr const char* kFusedLayer = "tutti::fused_layer";

// In a supernet BatchNorm is not affine, and it also follows the pools.
enum class Role { kSearch, kFinal };

// One of the space's operations other than none, or the ReLU, 1x1 convolution and BatchNorm that
// adapt a cell's input.
class Operation : public torch::nn::Module {
 public:
  Operation(Op op, int64_t channels, int64_t stride, Role role);
  // With a stride of 2 it is a factorised reduction, and `outputs` must be even.
  Operation(int64_t inputs, int64_t outputs, int64_t stride, Role role);

  bool is_identity() const { return op_ == Op::kSkipConnect && layers_.empty(); }
  // A separable convolution normalises halfway too.
  bool has_halves() const { return norms_.size() == 2; }

  // The whole of it, or its first half.
  Pending begin(const at::Tensor& x, bool measure) const;
  // The second half, given the first one's values and their normalisation, [C].
  Pending finish(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift,
                 bool measure) const;

  // Multiply-adds for each pixel of the output.
  int64_t cost() const;

 private:
  void add_layer(int64_t inputs, int64_t outputs, ops::Geometry window);
  void add_adapter(int64_t inputs, int64_t outputs, Role role);
  void add_norm(int64_t channels, Role role);

  Op op_;
  int64_t stride_;
  int64_t pool_cost_ = 0;
  std::vector<ops::Separable> layers_;
  std::vector<Norm> norms_;
};

struct Term {
  const Operation* operation;
  at::Tensor input;
};

// The sum of the operations' results, each times its column of `weights`: [B, terms], [1, terms],
// or undefined for ones. It takes two exchanges of statistics, however many terms there are.
at::Tensor weighted_sum(const std::vector<Term>& terms, const at::Tensor& weights,
                        Normalizer& normalizer);

}  // namespace tutti::nas::internal
