#include "tutti/kernels/internal/attention.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "tutti/kernels/internal/attention_rows.h"
#include "tutti/kernels/internal/fused.h"
#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

// Queries are scored this many at a time. Without gradients, memory then grows only linearly with
// the length, and a block needs few more distances than there are keys.
constexpr int64_t kQueriesInBlock = 256;

// [B, H, Q, T + Q - 1] by distance -> [B, H, Q, T] by key. Key j of query i is in column
// Q - 1 - i + j, so rows that are one element shorter line the keys up.
at::Tensor by_key(const at::Tensor& scores, int64_t keys) {
  const int64_t queries = scores.size(2);
  if (queries == 1) return scores;
  const int64_t row = scores.size(3) - 1;
  return scores.flatten(2)
      .narrow(2, queries - 1, queries * row)
      .unflatten(2, {queries, row})
      .narrow(3, 0, keys);
}

// The inputs are in relative_attention's order.
class Attention final : public Fused {
 public:
  explicit Attention(const at::Tensor& padding) : padding_(padding.contiguous()) {}

  Tensors reference(const Tensors& in) const override {
    const int64_t frames = in[0].size(1), heads = in[2].size(0), head_width = in[2].size(1);
    const Tensors parts = in[0].unflatten(2, {3 * heads, head_width}).transpose(1, 2).chunk(3, 1);
    const at::Tensor distances = in[1].unflatten(1, {heads, head_width}).permute({1, 2, 0});
    Tensors mixed;
    for (int64_t first = 0; first < frames; first += kQueriesInBlock) {
      const int64_t count = std::min(kQueriesInBlock, frames - first);
      const bool whole = count == frames;
      const at::Tensor query = whole ? parts[0] : parts[0].narrow(2, first, count);
      const at::Tensor near =
          whole ? distances : distances.narrow(2, frames - first - count, frames + count - 1);
      at::Tensor scores = (query + in[2].unsqueeze(1)).matmul(parts[1].transpose(2, 3)) +
                          by_key((query + in[3].unsqueeze(1)).matmul(near), frames);
      // Finite, so that a row of length 0 gives no NaN.
      const double never = scores.scalar_type() == at::kHalf ? -6e4 : -1e30;
      scores.mul_(1 / std::sqrt(head_width))
          .masked_fill_(padding_.unsqueeze(1).unsqueeze(2), never);
      mixed.push_back(scores.softmax(3).matmul(parts[2]).transpose(1, 2));
    }
    return {at::cat(mixed, 1).flatten(2)};
  }

  Tensors forward(const Tensors& in) const override {
    const at::Tensor out =
        at::empty({in[0].size(0), in[0].size(1), in[1].size(1)}, in[0].options());
    for_heads(in, [&](const AttentionHead& head, int64_t row, int64_t column) {
      attend(head, floats(out) + row * out.stride(0) + column);
    });
    return {out};
  }

  Tensors backward(const Tensors& in, const Tensors&, const Tensors& gradients,
                   const std::vector<bool>&) const override {
    // Row by row and then summed, so that the threads do not decide the order.
    const int64_t rows = in[0].size(0);
    Tensors result;
    for (const at::Tensor& input : in) {
      result.push_back(
          at::zeros({rows, input.numel() / (result.empty() ? rows : 1)}, input.options()));
    }
    for_heads(in, [&](const AttentionHead& head, int64_t row, int64_t column) {
      const auto part = [&](size_t i) {
        return floats(result[i]) + row * result[i].size(1) + column;
      };
      attend_back(head, floats(gradients[0]) + row * head.frames * head.width + column,
                  {part(0), part(1), part(2), part(3)});
    });
    for (size_t i = 0; i < in.size(); ++i)
      result[i] = (i == 0 ? result[i] : result[i].sum(0)).view(in[i].sizes());
    return result;
  }

 private:
  void for_heads(const Tensors& in,
                 c10::function_ref<void(const AttentionHead&, int64_t, int64_t)> work) const {
    const int64_t frames = in[0].size(1), heads = in[2].size(0), size = in[2].size(1),
                  width = heads * size;
    for_ranges(in[0].size(0) * heads, frames * frames * size / 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = i / heads, column = i % heads * size;
        work({frames, width, size, floats(in[0]) + row * frames * 3 * width + column,
              floats(in[1]) + column, floats(in[2]) + column, floats(in[3]) + column,
              padding_.data_ptr<bool>() + row * frames},
             row, column);
      }
    });
  }

  at::Tensor padding_;
};

}  // namespace

at::Tensor relative_attention(const at::Tensor& query_key_value, const at::Tensor& distances,
                              const at::Tensor& content_bias, const at::Tensor& position_bias,
                              const at::Tensor& padding) {
  const int64_t rows = padding.size(0), frames = padding.size(1), width = content_bias.numel();
  TORCH_CHECK_VALUE(
      query_key_value.sizes() == at::IntArrayRef({rows, frames, 3 * width}) &&
          distances.sizes() == at::IntArrayRef({2 * frames - 1, width}) &&
          position_bias.sizes() == content_bias.sizes() && padding.device() == distances.device(),
      "relative_attention: ", query_key_value.sizes(), ", the distances ", distances.sizes(),
      " and the padding ", padding.sizes(), " do not fit the width ", width);
  return run_fused(std::make_shared<Attention>(padding),
                   {query_key_value, distances, content_bias, position_bias})[0];
}

}  // namespace tutti::kernels::internal
