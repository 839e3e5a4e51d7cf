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

at::Tensor RelativeAttentionImpl::added_to(const at::Tensor& base, const at::Tensor& x,
                                           const Frames& frames, double dropout) {
  const at::Tensor joint = query_key_value_(x),
                   distances = distances_.defined() ? distances_ : position_(frames.positions);
  const int64_t longest = (distances.size(0) + 1) / 2;
  const at::Tensor mixed = frames.by_clip(joint, [&](const at::Tensor& clip,
                                                     const at::Tensor& padding) {
    const int64_t count = clip.size(1);
    TORCH_CHECK(count <= longest, "a clip of ", count, " frames does not fit the model's window");
    const at::Tensor near =
        count == longest ? distances : distances.narrow(0, longest - count, 2 * count - 1);
    return ops::relative_attention(clip, near, content_bias_, position_bias_, padding);
  });
  return output_->added_to(base, mixed, 1, dropout);
}

void RelativeAttentionImpl::freeze(ops::Packing packing, const at::Tensor& positions) {
  distances_ = position_(positions);
  position_->weight.set_data(at::empty({0}));
  query_key_value_->freeze(packing);
  output_->freeze(packing);
}

}  // namespace tutti::asr::internal
