#include "tutti/asr/internal/frozen/front.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/asr/internal/encoder/subsampling.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/packed/linear.h"
#include "tutti/internal/ops/packed/vectors/filters.h"

namespace tutti::asr::internal {
namespace {

constexpr const char* kFrontPrefix = "encoder.subsampling.";

int64_t halved(int64_t size) { return (size + 1) / 2; }

// What row t of a strided convolution sees of `count` rows.
template <class Row>
std::array<const float*, 3> rows_under(int64_t t, int64_t count, const Row& row) {
  return {t > 0 ? row(2 * t - 1) : nullptr, row(2 * t),
          2 * t + 1 < count ? row(2 * t + 1) : nullptr};
}

// Subsampling::kDepthwise with the channels last. The first stage's result would be by far the
// model's largest tensor, so it exists only three rows at a time.
class DepthwiseFront {
 public:
  DepthwiseFront(const ConformerOptions& options, StoredWeights& weights)
      : channels_(options.subsampling_channels) {
    const auto take = [&](const std::string& name, at::IntArrayRef shape) {
      return weights.take(kFrontPrefix + name, shape);
    };
    for (int64_t i = 0; (int64_t{1} << i) < options.subsampling_factor; ++i) {
      const std::string strided = "strided" + std::to_string(i);
      const std::string pointwise = "pointwise" + std::to_string(i);
      Stage& stage = stages_.emplace_back();
      stage.taps = take(strided + ".weight", {channels_, 1, 3, 3}).flatten(1).t().contiguous();
      stage.bias = take(strided + ".bias", {channels_});
      if (i == 0) continue;
      stage.pointwise = {take(pointwise + ".weight", {channels_, channels_, 1, 1}).flatten(1),
                         take(pointwise + ".bias", {channels_}), ops::Packing::kFloat32};
    }
    const int64_t bands = encoded_length(options, options.bands);
    const double scale = options.scale_input ? std::sqrt(options.width) : 1;
    const at::Tensor weight = take("projection.weight", {options.width, channels_ * bands});
    projection_ = {weight.mul_(scale).unflatten(1, {channels_, bands}).mT().flatten(1),
                   take("projection.bias", {options.width}) * scale, ops::Packing::kFloat32};
  }

  at::Tensor operator()(const at::Tensor& features) const {
    at::Tensor x = first_two(features.contiguous());
    for (size_t i = 1; i < stages_.size(); ++i) {
      x = stages_[i].pointwise(i == 1 ? x : halve(stages_[i], x), ops::cpu::Activation::kRelu);
    }
    return projection_(x.flatten(1));
  }

 private:
  struct Stage {
    at::Tensor taps, bias;
    ops::PackedLinear pointwise;

    ops::cpu::Filter filter() const {
      return {bias.numel(), taps.data_ptr<float>(), bias.data_ptr<float>()};
    }
  };

  // [T, bands] -> [T / 4, bands / 4, channels]
  at::Tensor first_two(const at::Tensor& features) const {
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

  at::Tensor halve(const Stage& stage, const at::Tensor& x) const {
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

  int64_t channels_;
  std::vector<Stage> stages_;
  ops::PackedLinear projection_;
};

}  // namespace

FrozenFront freeze_front(const ConformerOptions& options, StoredWeights& weights) {
  if (options.subsampling == Subsampling::kDepthwise && options.subsampling_factor > 2) {
    return DepthwiseFront(options, weights);
  }
  const auto module = std::make_shared<SubsamplingImpl>(options);
  weights.restore(kFrontPrefix, *module);
  module->eval();
  return [module](const at::Tensor& features) {
    const at::Tensor lengths = indices_on(at::kCPU, {features.size(0)});
    return std::get<0>(module->forward(features.unsqueeze(0), lengths))[0];
  };
}

}  // namespace tutti::asr::internal
