#include "tutti/asr/internal/frozen/front.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <string>

#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::asr::internal {
namespace {

int64_t halved(int64_t size) { return (size + 1) / 2; }

// What row t of a strided convolution sees of `count` rows.
template <class Row>
std::array<const float*, 3> rows_under(int64_t t, int64_t count, const Row& row) {
  return {t > 0 ? row(2 * t - 1) : nullptr, row(2 * t),
          2 * t + 1 < count ? row(2 * t + 1) : nullptr};
}

}  // namespace

FrozenFront::FrozenFront(const ConformerOptions& options, StoredWeights& weights)
    : channels_(options.subsampling_channels),
      padded_(options.subsampling != Subsampling::kUnpadded),
      depthwise_(options.subsampling == Subsampling::kDepthwise && options.subsampling_factor > 2) {
  const auto take = [&](const std::string& name, at::IntArrayRef shape) {
    return weights.take("encoder.subsampling." + name, shape);
  };
  const auto as_linear = [&](const std::string& name, int64_t inputs, int64_t size) {
    return ops::PackedLinear(take(name + ".weight", {channels_, inputs, size, size}).flatten(1),
                             take(name + ".bias", {channels_}), ops::Packing::kFloat32);
  };
  for (int64_t i = 0; (int64_t{1} << i) < options.subsampling_factor; ++i) {
    const std::string strided = "strided" + std::to_string(i);
    Stage& stage = stages_.emplace_back();
    if (!depthwise_) {
      stage.linear = as_linear(strided, i == 0 ? 1 : channels_, 3);
      continue;
    }
    stage.taps = take(strided + ".weight", {channels_, 1, 3, 3}).flatten(1).t().contiguous();
    stage.bias = take(strided + ".bias", {channels_});
    if (i > 0) stage.linear = as_linear("pointwise" + std::to_string(i), channels_, 1);
  }
  const int64_t bands = encoded_length(options, options.bands);
  const double scale = options.scale_input ? std::sqrt(options.width) : 1;
  const at::Tensor weight = take("projection.weight", {options.width, channels_ * bands});
  projection_ = {weight.mul_(scale).unflatten(1, {channels_, bands}).mT().flatten(1),
                 take("projection.bias", {options.width}) * scale, ops::Packing::kFloat32};
}

at::Tensor FrozenFront::forward(const at::Tensor& features) const {
  at::Tensor x = depthwise_ ? first_two(features.contiguous()) : features.unsqueeze(2);
  for (size_t i = depthwise_ ? 1 : 0; i < stages_.size(); ++i) {
    if (!depthwise_) x = patches(x);
    if (depthwise_ && i > 1) x = halve(stages_[i], x);
    x = stages_[i].linear(x, ops::cpu::Activation::kRelu);
  }
  return projection_(x.flatten(1));
}

ops::cpu::Filter FrozenFront::Stage::filter() const {
  return {bias.numel(), taps.data_ptr<float>(), bias.data_ptr<float>()};
}

at::Tensor FrozenFront::patches(const at::Tensor& x) const {
  const at::Tensor whole = padded_ ? at::constant_pad_nd(x, {0, 0, 1, 1, 1, 1}) : x;
  return whole.unfold(0, 3, 2).unfold(1, 3, 2).flatten(2);
}

// [T, bands] -> [T / 4, bands / 4, channels]. The first stage's result would be by far the model's
// largest tensor, so it exists only three rows at a time.
at::Tensor FrozenFront::first_two(const at::Tensor& features) const {
  const int64_t frames = features.size(0), bands = features.size(1);
  const int64_t size = halved(bands) * channels_;
  at::Tensor out =
      at::empty({halved(halved(frames)), halved(halved(bands)), channels_}, at::kFloat);
  const float* from = features.data_ptr<float>();
  const auto frame = [&](int64_t t) { return from + t * bands; };
  ops::cpu::for_ranges(out.size(0), size / 2, [&](int64_t begin, int64_t end) {
    std::vector<float> recent(3 * size);
    int64_t newest = -1;
    const auto row = [&](int64_t t) -> const float* {
      float* place = &recent[t % 3 * size];
      if (t <= newest) return place;
      ops::cpu::spread_row(stages_[0].filter(), rows_under(t, frames, frame), bands, place);
      newest = t;
      return place;
    };
    for (int64_t t = begin; t < end; ++t) {
      ops::cpu::halve_row(stages_[1].filter(), rows_under(t, halved(frames), row), halved(bands),
                          out.data_ptr<float>() + t * out.stride(0));
    }
  });
  return out;
}

at::Tensor FrozenFront::halve(const Stage& stage, const at::Tensor& x) const {
  at::Tensor out = at::empty({halved(x.size(0)), halved(x.size(1)), channels_}, at::kFloat);
  const auto row = [&](int64_t t) { return x.data_ptr<float>() + t * x.stride(0); };
  ops::cpu::for_ranges(out.size(0), x.stride(0), [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      ops::cpu::halve_row(stage.filter(), rows_under(t, x.size(0), row), x.size(1),
                          out.data_ptr<float>() + t * out.stride(0));
    }
  });
  return out;
}

}  // namespace tutti::asr::internal
