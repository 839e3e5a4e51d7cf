// Dropout keeps no mask. It draws one seed, and both passes hash it with each value's place.

#include <ATen/ops/dropout_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/ones.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tutti/internal/base/row_streams.h"
#include "tutti/internal/base/seeds.h"
#include "tutti/internal/ops/cpu/dropout/rows.h"
#include "tutti/internal/ops/cpu/stock.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

// The mask is laid over a tensor's memory, so a gradient is first given the same strides.
struct SeededDropout : torch::autograd::Function<SeededDropout> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const std::vector<int64_t>& strides, double p, int64_t seed) {
    context->set_materialize_grads(false);
    context->saved_data["strides"] = strides;
    context->saved_data["p"] = p;
    context->saved_data["seed"] = seed;
    at::Tensor out = at::empty_strided(x.sizes(), strides, x.options());
    const float* from = floats(x.strides() == strides && is_plain(x) ? x : out.copy_(x));
    float* to = floats(out);
    constexpr int64_t kRow = 1 << 14;
    const int64_t size = x.numel();
    for_ranges((size + kRow - 1) / kRow, kRow, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        drop_row({.size = std::min(kRow, size - row * kRow),
                  .key = base_internal::mix_seed(static_cast<uint64_t>(seed) + row),
                  .least = least_kept_hash(p),
                  .scale = static_cast<float>(1 / (1 - p)),
                  .silu = false,
                  .keeps_nan = true},
                 from + row * kRow, nullptr, to + row * kRow);
      }
    });
    return out;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list gradients) {
    auto& saved = context->saved_data;
    const auto drop = [&](const at::Tensor& values) {
      return apply(values, saved["strides"].toIntVector(), saved["p"].toDouble(),
                   saved["seed"].toInt());
    };
    const at::Tensor& dy = gradients[0];
    torch::autograd::variable_list results(4);
    if (!dy.defined()) return results;
    // A sparse gradient stays sparse, and one with a tangent keeps it.
    const bool ordinary = dy.layout() == at::kStrided && !torch::autograd::isFwGradDefined(dy);
    results[0] = ordinary ? drop(dy) : dy.mul(drop(at::ones(dy.sizes(), at::kFloat)));
    return results;
  }
};

at::Tensor fast_dropout(const at::Tensor& x, double p, bool train) {
  if (!train || !(p > 0 && p < 1) || !is_plain(x) || !x.is_non_overlapping_and_dense() ||
      torch::autograd::isFwGradDefined(x) || base_internal::rows_draw_alike) {
    return at::compositeimplicitautograd::dropout(x, p, train);
  }
  // As an operator, the draw gets the generator of a replica or a checkpoint.
  const auto seed = at::empty({}, at::kLong).random_().item<int64_t>();
  return SeededDropout::apply(x, x.strides().vec(), p, seed);
}

}  // namespace

void override_dropout(torch::Library& autograd) {
  autograd.impl("dropout", TORCH_FN(fast_dropout));
}

}  // namespace tutti::ops::cpu
