#include "tutti/internal/ops/cpu/stock.h"

#include <ATen/CPUFunctions.h>
#include <ATen/ExpandUtils.h>
#include <ATen/Functions.h>

#include <cmath>
#include <optional>
#include <tuple>

#include "tutti/internal/ops/cpu/attention/heads.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

// Of a tensor [B, heads, T, ...].
Rows rows_of(const at::Tensor& all, int64_t row, int64_t head) {
  return all.defined()
             ? Rows{floats(all) + row * all.stride(0) + head * all.stride(1), all.stride(2)}
             : Rows{};
}

bool has_heads(const at::Tensor& t) { return is_plain(t) && t.dim() == 4 && t.stride(3) == 1; }

// The arguments that both passes have.
struct AttentionCall {
  bool is_covered(double dropout) const {
    if (dropout != 0 || !has_heads(q) || !has_heads(k) || !has_heads(v) || k.sizes() != v.sizes() ||
        q.size(0) != k.size(0) || q.size(1) % k.size(1) != 0 || q.size(3) != k.size(3))
      return false;
    return !mask.defined() ||
           (is_plain(mask) && (mask.dim() == 2 || mask.dim() == 4) && mask.stride(-1) == 1 &&
            mask.size(-1) == k.size(2) && at::is_expandable_to(mask.sizes(), scores()));
  }
  at::DimVector scores() const { return {q.size(0), q.size(1), q.size(2), k.size(2)}; }

  // Calls `work(keys, queries, row, head of queries, head of keys)`. One thread has all of a head
  // of keys.
  void for_heads(const at::Tensor& out, const at::Tensor& log_totals, bool for_gradients,
                 c10::function_ref<void(const KeyHead&, const Queries&, int64_t, int64_t, int64_t)>
                     work) const {
    const AttentionShape shape{q.size(2), k.size(2), q.size(3),
                               static_cast<float>(scale.value_or(1 / std::sqrt(q.size(3)))),
                               causal};
    const at::Tensor whole_mask = mask.defined() ? mask.expand(scores()) : mask;
    const int64_t heads = k.size(1), group = q.size(1) / heads;
    for_ranges(q.size(0) * heads, group * shape.queries * shape.keys * (4 + shape.width / 4),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   const int64_t row = i / heads, head = i % heads;
                   const KeyHead keys(shape, rows_of(k, row, head), rows_of(v, row, head),
                                      for_gradients);
                   for (int64_t h = head * group; h < (head + 1) * group; ++h)
                     work(keys,
                          {rows_of(q, row, h), rows_of(whole_mask, row, h), rows_of(out, row, h),
                           rows_of(log_totals, row, h)},
                          row, h, head);
                 }
               });
  }

  const at::Tensor &q, &k, &v;
  at::Tensor mask;
  bool causal;
  std::optional<double> scale;
};

std::tuple<at::Tensor, at::Tensor> fast_attention(const at::Tensor& q, const at::Tensor& k,
                                                  const at::Tensor& v, double dropout, bool causal,
                                                  const MaybeTensor& mask,
                                                  std::optional<double> scale) {
  const AttentionCall call{q, k, v, mask.value_or(at::Tensor()), causal, scale};
  const at::Tensor out = call.is_covered(dropout) ? at::empty_like(q) : at::Tensor();
  if (!has_heads(out))
    return at::cpu::_scaled_dot_product_flash_attention_for_cpu(q, k, v, dropout, causal, mask,
                                                                scale);
  const at::Tensor log_totals =
      at::empty({q.size(0), q.size(2), q.size(1)}, q.options()).transpose(1, 2);
  call.for_heads(out, log_totals, /*for_gradients=*/false,
                 [](const KeyHead& keys, const Queries& queries, int64_t, int64_t, int64_t) {
                   keys.attend(queries);
                 });
  return {out, log_totals};
}

ThreeTensors fast_attention_backward(const at::Tensor& gradient, const at::Tensor& q,
                                     const at::Tensor& k, const at::Tensor& v,
                                     const at::Tensor& out, const at::Tensor& log_totals,
                                     double dropout, bool causal, const MaybeTensor& mask,
                                     std::optional<double> scale) {
  const AttentionCall call{q, k, v, mask.value_or(at::Tensor()), causal, scale};
  if (!call.is_covered(dropout) || !is_plain(gradient) || gradient.sizes() != q.sizes() ||
      !has_heads(out) || out.sizes() != q.sizes() || !is_plain(log_totals) ||
      log_totals.sizes() != q.sizes().slice(0, 3)) {
    return at::cpu::_scaled_dot_product_flash_attention_for_cpu_backward(
        gradient, q, k, v, out, log_totals, dropout, causal, mask, scale);
  }
  const auto zeros_for = [](const at::Tensor& t) {
    return at::zeros({t.size(0), t.size(2), t.size(1), t.size(3)}, t.options()).transpose(1, 2);
  };
  const at::Tensor dy = has_heads(gradient) ? gradient : gradient.contiguous(), dq = zeros_for(q),
                   dk = zeros_for(k), dv = zeros_for(v);
  call.for_heads(
      out, log_totals, /*for_gradients=*/true,
      [&](const KeyHead& keys, const Queries& queries, int64_t row, int64_t head, int64_t of_keys) {
        keys.attend_back(queries, rows_of(dy, row, head), rows_of(dq, row, head),
                         rows_of(dk, row, of_keys), rows_of(dv, row, of_keys));
      });
  return {dq, dk, dv};
}

}  // namespace

void override_attention(torch::Library& cpu) {
  cpu.impl("_scaled_dot_product_flash_attention_for_cpu", TORCH_FN(fast_attention));
  cpu.impl("_scaled_dot_product_flash_attention_for_cpu_backward",
           TORCH_FN(fast_attention_backward));
}

}  // namespace tutti::ops::cpu
