#include "tutti/asr/internal/encoder/attention.h"

#include <ATen/ATen.h>

#include <cmath>

#include "tutti/internal/ops/attention.h"

namespace tutti::asr::internal {

at::Tensor relative_positions(const at::Tensor& x) {
  const int64_t frames = x.size(1);
  const int64_t width = x.size(2);
  // Half precision cannot even count the frames.
  const auto exact = x.options().dtype(at::promote_types(x.scalar_type(), at::kFloat));
  const at::Tensor rates = (at::arange(0, width, 2, exact) * (-std::log(10000.0) / width)).exp();
  const at::Tensor angles = at::arange(frames - 1, -frames, -1, exact).unsqueeze(1) * rates;
  return at::stack({angles.sin(), angles.cos()}, 2).flatten(1).to(x.scalar_type());
}

RelativeAttentionImpl::RelativeAttentionImpl(int64_t width, int64_t heads) {
  query_key_value_ = register_module("query_key_value", Linear(width, 3 * width));
  position_ = register_module("position", Linear(width, width, /*with_bias=*/false));
  output_ = register_module("output", Linear(width, width));
  content_bias_ = register_parameter("content_bias", at::zeros({heads, width / heads}));
  position_bias_ = register_parameter("position_bias", at::zeros({heads, width / heads}));
}

at::Tensor RelativeAttentionImpl::forward(const at::Tensor& x, const at::Tensor& positions,
                                          const at::Tensor& padding) {
  return output_(ops::relative_attention(query_key_value_(x), position_(positions), content_bias_,
                                         position_bias_, padding));
}

}  // namespace tutti::asr::internal
