#include "tutti/kernels/internal/dropout.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tutti/kernels/internal/dropout_rows.h"
#include "tutti/kernels/internal/fused.h"
#include "tutti/kernels/internal/row_keys.h"
#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

// The inputs are x and the base.
class Dropout final : public Fused {
 public:
  Dropout(const at::Tensor& x, double p, double weight, bool silu)
      : p_(p), weight_(weight), silu_(silu) {
    // Elsewhere LibTorch's single kernel is faster, if its numbers will do.
    if (p > 0 && (x.is_cpu() || is_keyed_by_row())) keys_ = draw_row_keys(x.size(0));
  }

  Tensors reference(const Tensors& in) const override {
    at::Tensor x = silu_ ? at::silu(in[0]) : in[0];
    double scale = weight_;
    if (!keys_.empty()) {
      x = x.masked_fill(dropped(x), 0);
      scale /= 1 - p_;
    } else if (p_ > 0) {
      x = at::dropout(x, p_, /*train=*/true);
    }
    return {in[1].defined() ? in[1].add(x, scale) : scale == 1 ? x : x * scale};
  }

  Tensors forward(const Tensors& in) const override {
    const at::Tensor out = at::empty(in[0].sizes(), in[0].options());
    for_rows(out, [&](const DroppedRow& row, int64_t at) {
      drop_row(row, floats(in[0]) + at, in[1].defined() ? floats(in[1]) + at : nullptr,
               floats(out) + at);
    });
    return {out};
  }

  Tensors backward(const Tensors& in, const Tensors&, const Tensors& gradients,
                   const std::vector<bool>& wanted) const override {
    const at::Tensor dx = at::empty(in[0].sizes(), in[0].options());
    for_rows(dx, [&](const DroppedRow& row, int64_t at) {
      drop_row_back(row, floats(in[0]) + at, floats(gradients[0]) + at, floats(dx) + at);
    });
    return {dx, wanted[1] ? gradients[0] : at::Tensor()};
  }

 private:
  int32_t least() const {
    return static_cast<int32_t>(static_cast<int64_t>(p_ * 0x1p32) + INT32_MIN);
  }

  void for_rows(const at::Tensor& x,
                c10::function_ref<void(const DroppedRow&, int64_t)> work) const {
    const int64_t size = x.numel() / x.size(0);
    const auto scale = static_cast<float>(weight_ / (1 - p_));
    for_ranges(x.size(0), size, [&](int64_t begin, int64_t end) {
      for (int64_t b = begin; b < end; ++b) {
        work({size, keys_.empty() ? 0 : keys_[b], least(), scale, silu_}, b * size);
      }
    });
  }

  // The kernel's hash, in int32 arithmetic that wraps.
  at::Tensor dropped(const at::Tensor& x) const {
    std::vector<int32_t> words;
    for (const uint64_t key : keys_) {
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
    return hash.lt(least()).view(x.sizes());
  }

  double p_;
  double weight_;
  bool silu_;
  std::vector<uint64_t> keys_;
};

}  // namespace

at::Tensor counter_dropout(const at::Tensor& x, double p) {
  return p == 0 ? x : run_fused(std::make_shared<Dropout>(x, p, 1, false), {x, {}})[0];
}

at::Tensor silu_dropout(const at::Tensor& x, double p) {
  return run_fused(std::make_shared<Dropout>(x, p, 1, true), {x, {}})[0];
}

at::Tensor add_dropout(const at::Tensor& base, const at::Tensor& x, double weight, double p) {
  TORCH_CHECK_VALUE(base.sizes() == x.sizes(), "add_dropout got ", base.sizes(), " and ",
                    x.sizes());
  return run_fused(std::make_shared<Dropout>(x, p, weight, false), {x, base})[0];
}

}  // namespace tutti::kernels::internal
