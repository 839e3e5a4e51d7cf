#include "tutti/internal/ops/attention.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>

namespace tutti::ops {
namespace {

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

}  // namespace

Tensors Attention::reference(const Tensors& in) const {
  const int64_t frames = in[kQueryKeyValue].size(1), heads = in[kContentBias].size(0),
                head_width = in[kContentBias].size(1);
  const Tensors parts =
      in[kQueryKeyValue].unflatten(2, {3 * heads, head_width}).transpose(1, 2).chunk(3, 1);
  const at::Tensor &queries = parts[0], &keys = parts[1], &values = parts[2];
  const at::Tensor distances = in[kDistances].unflatten(1, {heads, head_width}).permute({1, 2, 0});
  Tensors mixed;
  for (int64_t first = 0; first < frames; first += kQueriesInBlock) {
    const int64_t count = std::min(kQueriesInBlock, frames - first);
    const bool whole = count == frames;
    const at::Tensor query = whole ? queries : queries.narrow(2, first, count);
    const at::Tensor near =
        whole ? distances : distances.narrow(2, frames - first - count, frames + count - 1);
    at::Tensor scores = (query + in[kContentBias].unsqueeze(1)).matmul(keys.transpose(2, 3)) +
                        by_key((query + in[kPositionBias].unsqueeze(1)).matmul(near), frames);
    // Finite, so that a row of length 0 gives no NaN.
    const double never = scores.scalar_type() == at::kHalf ? -6e4 : -1e30;
    scores.mul_(1 / std::sqrt(head_width)).masked_fill_(padding.unsqueeze(1).unsqueeze(2), never);
    mixed.push_back(scores.softmax(3).matmul(values).transpose(1, 2));
  }
  return {at::cat(mixed, 1).flatten(2)};
}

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
  return run_fused(Attention{padding.contiguous()},
                   {query_key_value, distances, content_bias, position_bias})[0];
}

}  // namespace tutti::ops
