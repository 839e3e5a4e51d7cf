#include "tutti/asr/internal/attention.h"

#include <ATen/ATen.h>

#include <cmath>
#include <vector>

namespace tutti::asr::internal {
namespace {

namespace nn = torch::nn;

// [B, H, T, 2T - 1] by distance -> [B, H, T, T] by key. Key j of query i is in column T - 1 - i +
// j, so rows that are one element shorter line the keys up.
at::Tensor by_key(const at::Tensor& scores) {
  const int64_t frames = scores.size(2);
  if (frames == 1) return scores;
  const int64_t row = 2 * frames - 2;
  return scores.flatten(2)
      .narrow(2, frames - 1, frames * row)
      .unflatten(2, {frames, row})
      .narrow(3, 0, frames);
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
  query_key_value_ = register_module("query_key_value", nn::Linear(width, 3 * width));
  position_ = register_module("position", nn::Linear(nn::LinearOptions(width, width).bias(false)));
  output_ = register_module("output", nn::Linear(width, width));
  content_bias_ = register_parameter("content_bias", at::zeros({heads, width / heads}));
  position_bias_ = register_parameter("position_bias", at::zeros({heads, width / heads}));
}

at::Tensor RelativeAttentionImpl::forward(const at::Tensor& x, const at::Tensor& positions,
                                          const at::Tensor& padding) {
  const int64_t head_width = x.size(2) / heads_;
  const std::vector<at::Tensor> parts =  // Each [B, H, T, head width].
      query_key_value_(x).unflatten(2, {3 * heads_, head_width}).transpose(1, 2).chunk(3, 1);
  const at::Tensor& query = parts[0];
  const at::Tensor distances =
      position_(positions).unflatten(1, {heads_, head_width}).permute({1, 2, 0});

  at::Tensor scores = (query + content_bias_.unsqueeze(1)).matmul(parts[1].transpose(2, 3)) +
                      by_key((query + position_bias_.unsqueeze(1)).matmul(distances));
  // Finite, so that a row of length 0 gives no NaN.
  const double never = scores.scalar_type() == at::kHalf ? -6e4 : -1e30;
  scores.mul_(1 / std::sqrt(head_width)).masked_fill_(padding.unsqueeze(1).unsqueeze(2), never);
  return output_(scores.softmax(3).matmul(parts[2]).transpose(1, 2).flatten(2));
}

}  // namespace tutti::asr::internal
