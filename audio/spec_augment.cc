#include "tutti/audio/spec_augment.h"

#include <algorithm>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/ops/row_keys.h"

namespace tutti::audio {
namespace {

using base_internal::require;

constexpr int64_t kMostMasks = 1000;

// Uniform over 0 to `most`, [B, 1, 1], once for each mask: [B, masks, 1].
torch::Tensor draw(const torch::Tensor& most, int64_t masks) {
  const auto uniform = ops::row_uniform(most.size(0), masks, most.device()).unsqueeze(2);
  return torch::minimum((uniform * (most + 1)).to(torch::kLong), most);
}

// [B, size]: true inside any of `masks` runs, each up to `widest` long and within `extent`.
torch::Tensor runs(int64_t masks, const torch::Tensor& widest, const torch::Tensor& extent,
                   int64_t size) {
  const auto width = draw(widest, masks);
  const auto start = draw(extent - width, masks);
  const auto position = torch::arange(size, extent.options());
  return ((position >= start) & (position < start + width)).any(1);
}

}  // namespace

SpecAugmentImpl::SpecAugmentImpl(const SpecAugmentOptions& options) : options_(options) {
  require(options.frequency_masks >= 0 && options.frequency_masks <= kMostMasks,
          "SpecAugment: frequency_masks is ", options.frequency_masks, "; it must be from 0 to ",
          kMostMasks);
  require(options.time_masks >= 0 && options.time_masks <= kMostMasks,
          "SpecAugment: time_masks is ", options.time_masks, "; it must be from 0 to ", kMostMasks);
  require(options.frequency_width >= 0, "SpecAugment: frequency_width is ", options.frequency_width,
          "; it cannot be negative");
  require(options.time_ratio >= 0 && options.time_ratio <= 1, "SpecAugment: time_ratio is ",
          options.time_ratio, "; it must be from 0 to 1");
}

torch::Tensor SpecAugmentImpl::forward(const torch::Tensor& features,
                                       const torch::Tensor& frame_counts) {
  require(features.dim() == 3, "SpecAugment: features have shape ", features.sizes(),
          "; they must be [B, bands, frames]");
  if (!is_training()) return features;
  const int64_t rows = features.size(0);
  const int64_t bands = features.size(1);
  const int64_t frames = features.size(2);
  const auto each = [&](int64_t value) {
    return torch::full({rows, 1, 1}, value, features.options().dtype(torch::kLong));
  };
  const auto counts =
      frame_counts.defined()
          ? internal::checked_lengths("SpecAugment", frame_counts, rows, frames, features.device())
                .view({rows, 1, 1})
          : each(frames);
  const auto in_frequency =
      runs(options_.frequency_masks, each(std::min(options_.frequency_width, bands)), each(bands),
           bands);
  const auto in_time =
      runs(options_.time_masks, (counts * options_.time_ratio).to(torch::kLong), counts, frames);
  return features.masked_fill(in_frequency.unsqueeze(2) | in_time.unsqueeze(1), 0);
}

}  // namespace tutti::audio
