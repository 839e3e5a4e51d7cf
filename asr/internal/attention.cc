#include "tutti/asr/internal/attention.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace tutti::asr::internal {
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

}  // namespace

at::Tensor relative_positions(const at::Tensor& x) {
  const int64_t frames = x.size(1);
  const int64_t width = x.size(2);
  // Half precision cannot even count the frames.
  const auto exact = x.options().dtype(at::promote_types(x.scalar_type(), at::kFloat));
  const at::Tensor rates = (at::arange(0, width, 2, exact) * (-std::log(10000.0) / width)).exp();
  const at::Tensor angles = at::arange(frames - 1, -frames, -1, exact).unsqueeze(1) * rates;
  return at::stack({angles.sin(), angles.cos()}, 2).flatten(1).to(x.scalar_type());
}

RelativeAttentionImpl::RelativeAttentionImpl(int64_t width, int64_t heads) : heads_(heads) {
  query_key_value_ = register_module("query_key_value", Linear(width, 3 * width));
  position_ = register_module("position", Linear(width, width, /*with_bias=*/false));
  output_ = register_module("output", Linear(width, width));
  content_bias_ = register_parameter("content_bias", at::zeros({heads, width / heads}));
  position_bias_ = register_parameter("position_bias", at::zeros({heads, width / heads}));
}

at::Tensor RelativeAttentionImpl::forward(const at::Tensor& x, const at::Tensor& positions,
                                          const at::Tensor& padding) {
  const int64_t head_width = x.size(2) / heads_;
  const std::vector<at::Tensor> parts =  // Each [B, H, T, head width].
      query_key_value_(x).unflatten(2, {3 * heads_, head_width}).transpose(1, 2).chunk(3, 1);
  const at::Tensor distances =
      position_(positions).unflatten(1, {heads_, head_width}).permute({1, 2, 0});

  const int64_t frames = x.size(1);
  std::vector<at::Tensor> mixed;
  for (int64_t first = 0; first < frames; first += kQueriesInBlock) {
    const int64_t count = std::min(kQueriesInBlock, frames - first);
    const bool whole = count == frames;
    const at::Tensor query = whole ? parts[0] : parts[0].narrow(2, first, count);
    const at::Tensor near =
        whole ? distances : distances.narrow(2, frames - first - count, frames + count - 1);
    at::Tensor scores = (query + content_bias_.unsqueeze(1)).matmul(parts[1].transpose(2, 3)) +
                        by_key((query + position_bias_.unsqueeze(1)).matmul(near), frames);
    // Finite, so that a row of length 0 gives no NaN.
    const double never = scores.scalar_type() == at::kHalf ? -6e4 : -1e30;
    scores.mul_(1 / std::sqrt(head_width)).masked_fill_(padding.unsqueeze(1).unsqueeze(2), never);
    mixed.push_back(scores.softmax(3).matmul(parts[2]).transpose(1, 2));
  }
  return output_(at::cat(mixed, 1).flatten(2));
}

}  // namespace tutti::asr::internal
