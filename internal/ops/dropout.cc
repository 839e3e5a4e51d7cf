#include "tutti/internal/ops/dropout.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <cstdint>
#include <vector>

#include "tutti/internal/ops/dropout_hash.h"
#include "tutti/internal/ops/row_keys.h"

namespace tutti::ops {
namespace {

// The hash of dropout_hash.h, in int32 arithmetic that wraps.
at::Tensor dropped(const at::Tensor& x, const std::vector<uint64_t>& keys, double p) {
  std::vector<int32_t> words;
  for (const uint64_t key : keys) {
    words.insert(words.end(), {static_cast<int32_t>(key), static_cast<int32_t>(key >> 32U)});
  }
  const at::Tensor halves = at::tensor(words, at::kInt)
                                .to(x.device(), at::kInt, /*non_blocking=*/!x.is_cpu())
                                .view({-1, 2});
  at::Tensor hash = at::arange(x.numel() / x.size(0), halves.options()) + halves.narrow(1, 0, 1);
  const auto round = [&](int shift, uint32_t factor) {
    hash.bitwise_xor_(at::bitwise_right_shift(hash, shift).bitwise_and_(UINT32_MAX >> shift))
        .mul_(static_cast<int32_t>(factor));
  };
  round(16, kFirstFactor);
  hash.bitwise_xor_(halves.narrow(1, 1, 1));
  round(13, kSecondFactor);
  return hash.lt(least_kept_hash(p)).view(x.sizes());
}

at::Tensor run_dropout(const at::Tensor& x, const at::Tensor& base, Dropout op) {
  // Without a back end, LibTorch's single kernel is faster than the reference, if its numbers will
  // do.
  const bool has_backend = Backend<FusedKernel<Dropout>>::exists_for(x.device().type());
  if (op.p > 0 && (has_backend || is_keyed_by_row())) op.keys = draw_row_keys(x.size(0));
  return run_fused(std::move(op), {x, base})[0];
}

}  // namespace

Tensors Dropout::reference(const Tensors& in) const {
  at::Tensor x = silu ? at::silu(in[kX]) : in[kX];
  double scale = weight;
  if (!keys.empty()) {
    x = x.masked_fill(dropped(x, keys, p), 0);
    scale /= 1 - p;
  } else if (p > 0) {
    x = at::dropout(x, p, /*train=*/true);
  }
  return {in[kBase].defined() ? in[kBase].add(x, scale) : scale == 1 ? x : x * scale};
}

at::Tensor counter_dropout(const at::Tensor& x, double p) {
  return p == 0 ? x : run_dropout(x, {}, {.p = p});
}

at::Tensor silu_dropout(const at::Tensor& x, double p) {
  return run_dropout(x, {}, {.p = p, .silu = true});
}

at::Tensor add_dropout(const at::Tensor& base, const at::Tensor& x, double weight, double p) {
  TORCH_CHECK_VALUE(base.sizes() == x.sizes(), "add_dropout got ", base.sizes(), " and ",
                    x.sizes());
  return run_dropout(x, base, {.p = p, .weight = weight});
}

}  // namespace tutti::ops
